"""How far a tracked object has travelled."""

import math
from collections.abc import Sequence
from statistics import median

Box = Sequence[float]

# The median of this many boxes evens out their jitter, and passes over one that is far off.
_BATCH = 5
# A shift by less than this share of a box's size may be jitter, and one by more than the second
# cannot be.
_JITTER, _CERTAIN = 1 / 3, 1 / 2


class Odometer:
    """Measures one track's path in pixels, as straight stretches between waypoints.

    Adding up each frame's step would turn a standing box's jitter into a long way. So a new
    waypoint is set only once the object has clearly left the last one.
    """

    def __init__(self) -> None:
        self._batch: list[Box] = []
        self._first: Box = ()
        self._last: Box = ()
        self._waypoint: Box = ()
        self._distance = 0.0  # from the first box to the waypoint
        self._has_moved = False

    def update(self, box: Box) -> None:
        self._first, self._last = self._first or box, box
        # A fast object needs no evening out, which would only cut its corners.
        if len(self._batch) == _BATCH or (self._batch and _shift(self._batch[0], box) > _CERTAIN):
            self._visit([median(side) for side in zip(*self._batch, strict=True)])
            self._batch = []
        self._batch.append(box)

    @property
    def distance(self) -> float:
        if not self._has_moved and _shift(self._first, self._last) <= _CERTAIN:
            return 0.0
        return self._distance + _between(self._waypoint or self._first, self._last)

    def _visit(self, box: Box) -> None:
        if not self._waypoint:
            self._distance, self._waypoint = _between(self._first, box), box
        elif _shift(self._waypoint, box) > _JITTER:
            self._distance += _between(self._waypoint, box)
            self._waypoint, self._has_moved = box, True


def _between(start: Box, end: Box) -> float:
    """The distance between two boxes' centres."""
    left, top, right, bottom = (b - a for a, b in zip(start, end, strict=True))
    return math.hypot(left + right, top + bottom) / 2


def _shift(start: Box, end: Box) -> float:
    """How far a box has moved as a whole, in box sizes.

    Something that passes in front of an object moves one side of its box, and so does not count.
    """
    left, top, right, bottom = (b - a for a, b in zip(start, end, strict=True))
    # The median with 0 is what two opposite sides have moved in common.
    common = math.hypot(median([left, right, 0]), median([top, bottom, 0]))
    area = max((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (start, end))
    return common / math.sqrt(max(area, 1))
