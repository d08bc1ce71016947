"""What the values of a set's masks stand for. One file seldom tells, so all are surveyed."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from detcli.datasets.formats.masks import decode
from detcli.datasets.formats.masks.decode import TRANSPARENT
from detcli.datasets.formats.masks.labelmap import Entry, Legend

Kind = Literal["binary", "instances", "classes"]
MEANINGS: dict[Kind, str] = {
    "binary": "each connected region is an object",
    "instances": "each value is an object",
    "classes": "each value is a class, and each of its connected regions an object",
}

# Pascal VOC outlines its objects with this palette index and this colour.
_VOID_INDEX, _VOID_COLOUR = 255, float(decode.value_of((224, 224, 192)))
# The rest are judgements. A set has no more classes than this, and so many files show a pattern.
_MOST_CLASSES, _ENOUGH_FILES = 40, 4
# A hidden object may be in pieces, but where more values than this are, they are hardly objects.
_MOST_IN_PIECES = 0.3
# A piece counts if it has this share of the largest one's pixels.
_LEAST_PIECE = 0.1
# Black is the background, unless another value has this share of the images' borders.
_BORDER_OF_A_BACKGROUND = 0.9


class Survey(NamedTuple):
    """What one file holds. For a soft one, these are its plain values."""

    pieces: dict[float, int]  # for each value
    border: Counter[float]  # the pixels of each value along the image's edges
    indices: dict[float, int]
    is_soft: bool
    is_photo: bool


def survey(file: Path, max_pixels: int) -> Survey:
    image = decode.read_mask_image(file, max_pixels)
    values, is_soft, is_photo = image.values, decode.is_soft(image), False
    if is_soft:
        values = decode.hardened(values, decode.plain_values(image))
        is_photo = decode.looks_like_a_photo(image.values, values)
    pieces = {}
    for value, mask in decode.bitmaps_by_value(values):
        areas = np.array([region.pixels.sum() for region in decode.regions(mask)])
        pieces[value] = int((areas >= _LEAST_PIECE * areas.max()).sum())
    border = Counter(np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]]).tolist())
    return Survey(pieces, border, {} if is_soft else image.indices, is_soft, is_photo)


class Scheme:
    """How to read the masks of one set. `doubts` says what was a guess, for a warning each."""

    def __init__(self, surveys: Sequence[Survey], legend: Legend) -> None:
        self.doubts: list[str] = []
        self._legend = legend
        self._indices = {value: i for each in surveys for value, i in each.indices.items()}
        self.plain_values: list[float] = []  # Pixels are rounded to these, if the masks are soft.
        if _mostly_soft(surveys):
            counts = Counter(value for each in surveys for value in each.pieces)
            # The legend's colours are the true ones, so they come first.
            counts.update({e.colour: 10**9 for e in legend.entries if e.colour is not None})
            self.plain_values = decode.distinct_values(counts)
            surveys = [self._rounded(each) for each in surveys]
        self._all = sorted({value for each in surveys for value in each.pieces}, key=self.rank)
        self.void = self._void()
        self.background = self._background(surveys) | self.void
        self._files = [
            {value: count for value, count in each.pieces.items() if value not in self.background}
            for each in surveys
        ]
        self.values = [value for value in self._all if value not in self.background]

    def rank(self, value: float) -> float:
        return self._indices.get(value, value)

    def class_of(self, value: float) -> str:
        if entry := self._entry(value):
            return entry.name
        return decode.name_of(self._indices.get(value, value))

    def kind(self, hint: Kind | None) -> Kind:
        """`hint` is what the names of the files say."""
        files = [pieces for pieces in self._files if pieces]
        are_named = bool(self.values) and all(map(self._entry, self.values))
        if hint == "classes" or (are_named and not hint and len(self._legend.classes) > 1):
            return "classes"
        if len(self.values) <= 1:
            return "binary"
        if len(self._legend.classes) > 1:
            value = next(value for value in self.values if not self._entry(value) or are_named)
            self.doubts.append(
                f"its list of classes was not used for the masks' values, such as "
                f"{decode.name_of(value)}. If they are classes, pass --set data.masks=classes."
            )
        if hint or len(self.values) > _MOST_CLASSES:
            return "instances"

        in_pieces = np.mean([count > 1 for pieces in files for count in pieces.values()])
        # Objects are numbered from the start in each file, so each file's values are among the next
        # larger one's. Classes come in any mix, or are all in every file.
        sets = sorted(map(set, files), key=len)
        are_counted = all(a <= b for a, b in pairwise(sets)) and len(sets[0]) < len(sets[-1])
        recur = sum(map(len, files)) >= 2 * len(self.values) and len(files) >= _ENOUGH_FILES
        if in_pieces <= _MOST_IN_PIECES and (are_counted or not recur):
            return "instances"
        kind: Kind = (
            "classes" if recur and not are_counted and in_pieces > _MOST_IN_PIECES else "instances"
        )
        other = "instances" if kind == "classes" else "classes"
        self.doubts.append(
            f"its masks may have a value for each object or for each class. They are read so that "
            f"{MEANINGS[kind]}. To confirm that, pass --set data.masks={kind}; or else ={other}."
        )
        return kind

    def _entry(self, value: float) -> Entry | None:
        return self._legend.entry_for(value, self._indices.get(value))

    def _rounded(self, each: Survey) -> Survey:
        """With the set's plain values, where each JPEG's own are a few levels off."""
        values = list(each.pieces)
        rounded = decode.hardened(np.array(values), self.plain_values).tolist()
        plain, border = dict(zip(values, rounded, strict=True)), Counter[float]()
        for value, count in each.border.items():
            border[plain[value]] += count
        return each._replace(pieces={plain[v]: n for v, n in each.pieces.items()}, border=border)

    def _void(self) -> set[float]:
        """VOC's outline counts only beside a few other values. Alone, 255 is just white."""
        others = [value for value in self._all if self.rank(value) != _VOID_INDEX]
        is_beside_few = 1 < len(others) <= _VOID_INDEX // 2 and not self.plain_values
        has_classes = bool(self._indices) or (
            bool(self._legend.entries) and max(others, default=0) < 128
        )
        return {
            value
            for value in self._all
            if is_beside_few
            and not self._entry(value)
            and (value == _VOID_COLOUR or (has_classes and self.rank(value) == _VOID_INDEX))
        }

    def _background(self, surveys: Sequence[Survey]) -> set[float]:
        named = {v for v in self._all if (entry := self._entry(v)) and entry.is_background}
        if named or TRANSPARENT in self._all:
            return named | {TRANSPARENT}
        if self._all and all(map(self._entry, self._all)):
            return set()  # Every pixel has a class.
        border = Counter[float]()
        for each in surveys:
            border.update(each.border)
        if not border:
            return {0}
        ((commonest, count),) = border.most_common(1)
        share, has_black = count / border.total(), 0 in self._all
        if commonest == 0 or (has_black and share < _BORDER_OF_A_BACKGROUND):
            return {0}
        if share < _BORDER_OF_A_BACKGROUND or has_black:
            red, green, blue = decode.colour_of(commonest).astype(int).tolist()
            self.doubts.append(
                f"the background of its masks is taken to be {red},{green},{blue}, as most of "
                "their borders are. If it is another, such as black, write `background:0,0,0` in a "
                "labelmap.txt beside them."
            )
        return {commonest}


def _mostly_soft(surveys: Sequence[Survey]) -> bool:
    """A soft mask may happen to be empty or sharp, so those with two values have no say."""
    soft = sum(each.is_soft for each in surveys)
    return soft > sum(not each.is_soft and len(each.pieces) > 2 for each in surveys)
