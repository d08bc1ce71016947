"""What the values of a set's masks stand for. One file seldom tells, so all are looked at."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detcli.config.data import MaskKind
from detcli.datasets.formats.masks import decode
from detcli.datasets.formats.masks.decode import TRANSPARENT
from detcli.datasets.formats.masks.labelmap import Entry, LabelMap

MEANINGS: dict[MaskKind, str] = {
    "binary": "each connected region is an object",
    "instances": "each value is an object",
    "classes": "each value is a class, and each of its connected regions an object",
}

# Pascal VOC outlines its objects with this palette index and this colour.
_VOID_INDEX, _VOID_COLOUR = 255, float(decode.pack_colours((224, 224, 192)))
# The rest are judgements. A set has no more classes than this, and so many files show a pattern.
_MAX_CLASSES, _ENOUGH_FILES = 40, 4
# A hidden object may be in pieces, but where more values than this are, they are hardly objects.
_MAX_IN_PIECES = 0.3
# A piece counts if it has this share of the largest one's pixels.
_MIN_PIECE = 0.1
# Black is the background, unless another value has this share of the images' borders.
_BORDER_OF_A_BACKGROUND = 0.9


class MaskStats(NamedTuple):
    """The values in one mask file. Those of a soft mask are rounded to its levels first."""

    pieces: dict[float, int]  # for each value
    border: Counter[float]  # the pixels of each value along the image's edges
    indices: dict[float, int]
    is_soft: bool
    is_photo: bool


def mask_stats(file: Path, max_pixels: int) -> MaskStats:
    image = decode.read_mask_image(file, max_pixels)
    values, is_soft, is_photo = image.values, decode.is_soft(image), False
    if is_soft:
        values = decode.quantise(values, decode.find_levels(image))
        is_photo = decode.looks_like_a_photo(image.values, values)
    pieces = {}
    for value, mask in decode.bitmaps_by_value(values):
        areas = np.array([region.pixels.sum() for region in decode.connected_components(mask)])
        pieces[value] = int((areas >= _MIN_PIECE * areas.max()).sum())
    border = Counter(np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]]).tolist())
    return MaskStats(pieces, border, {} if is_soft else image.indices, is_soft, is_photo)


class MaskEncoding:
    """How the masks of one set encode objects. `warnings` says what had to be guessed."""

    def __init__(self, stats: Sequence[MaskStats], labelmap: LabelMap) -> None:
        self.warnings: list[str] = []
        self._labelmap = labelmap
        self._indices = {value: i for each in stats for value, i in each.indices.items()}
        self.levels: list[float] = []  # Pixels are rounded to these, if the masks are soft.
        if _mostly_soft(stats):
            counts = Counter(value for each in stats for value in each.pieces)
            # The labelmap's colours are the true ones, so they come first.
            counts.update({e.colour: 10**9 for e in labelmap.entries if e.colour is not None})
            self.levels = decode.distinct_values(counts)
            stats = [self._rounded(each) for each in stats]
        self._all = sorted({value for each in stats for value in each.pieces}, key=self.rank)
        self.void = self._void()
        self.background = self._background(stats) | self.void
        self._files = [
            {value: count for value, count in each.pieces.items() if value not in self.background}
            for each in stats
        ]
        self.values = [value for value in self._all if value not in self.background]

    def rank(self, value: float) -> float:
        return self._indices.get(value, value)

    def class_of(self, value: float) -> str:
        if entry := self._entry(value):
            return entry.name
        return decode.default_class_name(self._indices.get(value, value))

    def kind(self, hint: MaskKind | None) -> MaskKind:
        """Decide what the values stand for. `hint` is what the names of the files suggest."""
        files = [pieces for pieces in self._files if pieces]
        are_named = bool(self.values) and all(map(self._entry, self.values))
        if hint == "classes" or (are_named and not hint and len(self._labelmap.classes) > 1):
            return "classes"
        if len(self.values) <= 1:
            return "binary"
        if len(self._labelmap.classes) > 1:
            value = next(value for value in self.values if not self._entry(value) or are_named)
            self.warnings.append(
                f"its list of classes was not used for the masks' values, such as "
                f"{decode.default_class_name(value)}. If they are classes, pass "
                "--set data.masks=classes."
            )
        if hint or len(self.values) > _MAX_CLASSES:
            return "instances"

        in_pieces = np.mean([count > 1 for pieces in files for count in pieces.values()])
        # Objects are numbered from the start in each file, so each file's values are among the next
        # larger one's. Classes come in any mix, or are all in every file.
        sets = sorted(map(set, files), key=len)
        are_counted = all(a <= b for a, b in pairwise(sets)) and len(sets[0]) < len(sets[-1])
        recur = sum(map(len, files)) >= 2 * len(self.values) and len(files) >= _ENOUGH_FILES
        if in_pieces <= _MAX_IN_PIECES and (are_counted or not recur):
            return "instances"
        are_classes = recur and not are_counted and in_pieces > _MAX_IN_PIECES
        kind: MaskKind = "classes" if are_classes else "instances"
        other = "instances" if kind == "classes" else "classes"
        self.warnings.append(
            f"its masks may have a value for each object or for each class. They are read so that "
            f"{MEANINGS[kind]}. To confirm that, pass --set data.masks={kind}; or else ={other}."
        )
        return kind

    def _entry(self, value: float) -> Entry | None:
        return self._labelmap.entry_for(value, self._indices.get(value))

    def _rounded(self, each: MaskStats) -> MaskStats:
        """Round a file's values to the set's levels, as each JPEG's own are a little off."""
        values = list(each.pieces)
        rounded = decode.quantise(np.array(values), self.levels).tolist()
        levels, border = dict(zip(values, rounded, strict=True)), Counter[float]()
        for value, count in each.border.items():
            border[levels[value]] += count
        return each._replace(pieces={levels[v]: n for v, n in each.pieces.items()}, border=border)

    def _void(self) -> set[float]:
        """Find VOC's outline, which counts only beside a few other values. Alone, 255 is white."""
        others = [value for value in self._all if self.rank(value) != _VOID_INDEX]
        if self.levels or not 1 < len(others) <= _VOID_INDEX // 2:
            return set()
        void = {value for value in self._all if value == _VOID_COLOUR}
        if self._indices or (self._labelmap.entries and max(others) < 128):
            void |= {value for value in self._all if self.rank(value) == _VOID_INDEX}
        return {value for value in void if not self._entry(value)}

    def _background(self, stats: Sequence[MaskStats]) -> set[float]:
        entries = {value: self._entry(value) for value in self._all}
        named = {value for value, entry in entries.items() if entry and entry.is_background}
        if named or TRANSPARENT in self._all:
            return named | {TRANSPARENT}
        if self._all and all(entries.values()):
            return set()  # Every pixel has a class.
        border = Counter[float]()
        for each in stats:
            border.update(each.border)
        if not border:
            return {0}
        ((commonest, count),) = border.most_common(1)
        share, has_black = count / border.total(), 0 in self._all
        if commonest == 0 or (has_black and share < _BORDER_OF_A_BACKGROUND):
            return {0}
        if share < _BORDER_OF_A_BACKGROUND or has_black:
            red, green, blue = decode.unpack_colours(commonest).astype(int).tolist()
            self.warnings.append(
                f"the background of its masks is taken to be {red},{green},{blue}, as most of "
                "their borders are. If it is another, such as black, write `background:0,0,0` in a "
                "labelmap.txt beside them."
            )
        return {commonest}


def _mostly_soft(stats: Sequence[MaskStats]) -> bool:
    """Whether most masks are soft. One with two values may be either, and has no say."""
    soft = sum(each.is_soft for each in stats)
    return soft > sum(not each.is_soft and len(each.pieces) > 2 for each in stats)
