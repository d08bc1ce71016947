"""How a set's masks are painted: their levels, their background, and the values that are left."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from detcli.config.section import Auto
from detcli.datasets.formats.masks import decode, strays
from detcli.datasets.formats.masks.decode import TRANSPARENT
from detcli.datasets.formats.masks.labelmap import Entry, LabelMap
from detcli.datasets.formats.masks.survey import MaskStats, Regions, join_regions

# Pascal VOC outlines its objects with this palette index and this colour.
_VOID_INDEX, _VOID_COLOUR = 255, float(decode.pack_colours((224, 224, 192)))
# Black is the background, unless another value has this share of the images' borders.
_BORDER_OF_A_BACKGROUND = 0.9
# A value with this many regions in a set is no slip, and may be a class.
_REGIONS_OF_A_CLASS = 10


class MaskEncoding:
    """How the masks of one set encode objects. `warnings` says what had to be guessed.

    `files` has the regions of each file that shows objects, and `values` their values. Neither has
    the background, nor strays: regions of under `min_area` pixels.
    """

    def __init__(
        self, stats: Sequence[MaskStats], labelmap: LabelMap, min_area: int | Auto
    ) -> None:
        self.warnings: list[str] = []
        self._labelmap = labelmap
        self._indices = {value: i for each in stats for value, i in each.indices.items()}
        self.levels: list[float] = []  # Pixels are rounded to these, if the masks are soft.
        if _mostly_soft(stats):
            counts = Counter(value for each in stats for value in each.values)
            # The labelmap's colours are the true ones, so they come first.
            counts.update({e.colour: 10**9 for e in labelmap.entries if e.colour is not None})
            self.levels = decode.distinct_values(counts)
            stats = [self._rounded(each) for each in stats]
        self._all = sorted({value for each in stats for value in each.values}, key=self.rank)
        self.void = self._void()
        self.background = self._background(stats) | self.void
        background = list(self.background)
        painted = [each.regions[~np.isin(each.regions["value"], background)] for each in stats]
        self.min_area = (
            self._least_region(join_regions(painted)) if min_area == "auto" else min_area
        )
        kept = (regions[regions["area"] >= self.min_area] for regions in painted)
        self.files = [regions for regions in kept if len(regions)]
        self.values = sorted(set(join_regions(self.files)["value"].tolist()), key=self.rank)

    def rank(self, value: float) -> float:
        return self._indices.get(value, value)

    def class_of(self, value: float) -> str:
        if entry := self._entry(value):
            return entry.name
        return decode.default_class_name(self._indices.get(value, value))

    def unnamed_values(self) -> list[float]:
        return [value for value in self.values if not self._entry(value)]

    def least_piece(self) -> int:
        """As `min_area`, where each value is an object. Its pieces may be of any size."""
        areas: list[float] = []
        for regions in self.files:
            _, places = np.unique(regions["value"], return_inverse=True)
            areas += np.bincount(places, regions["area"]).tolist()
        return strays.least_area(np.array(areas, np.int64), [])

    def _least_region(self, regions: Regions) -> int:
        ordered = regions[np.argsort(regions["value"])]
        values, starts = np.unique(ordered["value"], return_index=True)
        by_value = zip(values.tolist(), np.split(ordered["area"], starts)[1:], strict=True)
        by_class = [
            areas
            for value, areas in by_value
            if self._entry(value) or len(areas) >= _REGIONS_OF_A_CLASS
        ]
        return strays.least_area(regions["area"], by_class)

    def _entry(self, value: float) -> Entry | None:
        return self._labelmap.entry_for(value, self._indices.get(value))

    def _rounded(self, each: MaskStats) -> MaskStats:
        """Round a file's values to the set's levels, as each JPEG's own are a little off."""
        values = each.values
        rounded = decode.quantise(np.array(values), self.levels).tolist()
        levels, border = dict(zip(values, rounded, strict=True)), Counter[float]()
        for value, count in each.border.items():
            border[levels[value]] += count
        regions = each.regions.copy()
        regions["value"] = decode.quantise(regions["value"], self.levels)
        return each._replace(regions=regions, border=border)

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
    return soft > sum(not each.is_soft and len(each.values) > 2 for each in stats)
