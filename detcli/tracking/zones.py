"""When a tracked object crosses a line, and how long it stays in a zone.

An object is where its box's centre is. A detector's boxes jitter, so an object has changed sides
only once it is clearly on the other one. The time is still that at which its centre passed.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import cv2
import numpy as np

from detcli.errors import UsageError

Point = tuple[float, float]
FrameSize = tuple[int, int]  # height, width

# In shares of the box's extent across a line. From the first on, the whole box is past the line.
# Where a track starts or ends, the second is enough, since it has had no chance to go further.
_CLEAR, _OFF_THE_LINE = 0.5, 0.1
_CLEAR_OF_ZONE = 0.25  # in box sizes
_FARTHEST = 1_000_000


class Observation(NamedTuple):
    """One object in one frame."""

    frame: int
    seconds: float
    box: Sequence[float]
    name: str  # of its class
    score: float
    is_filled: bool = False  # It was not detected, and its box is a guess.
    frame_size: FrameSize | None = None

    @property
    def centre(self) -> Point:
        return (self.box[0] + self.box[2]) / 2, (self.box[1] + self.box[3]) / 2

    @property
    def sides(self) -> Point:
        return max(self.box[2] - self.box[0], 1), max(self.box[3] - self.box[1], 1)

    def clamp(self, point: Point) -> Point:
        """Move a point that is past the frame's edge just inside, where lines and zones reach."""
        if self.frame_size is None:
            return point
        height, width = self.frame_size
        return min(max(point[0], 1), width - 1), min(max(point[1], 1), height - 1)


class Line(NamedTuple):
    """A straight line between two points, at which objects are counted."""

    start: Point
    end: Point

    @classmethod
    def parse(cls, text: str) -> Self:
        points = _parse_points(text)
        if len(points) != 2 or points[0] == points[1]:
            raise UsageError(f"--line {text}: give two points in pixels, as in 320,0,320,480.")
        return cls(*points)

    @property
    def is_steep(self) -> bool:
        return abs(self.end[1] - self.start[1]) >= abs(self.end[0] - self.start[0])

    @property
    def directions(self) -> tuple[str, str]:
        """The ways across it as the picture shows them: against its normal, and along that."""
        return ("left", "right") if self.is_steep else ("up", "down")

    @property
    def normal(self) -> Point:
        """A unit vector across the line, which points right or down."""
        x, y = self.end[1] - self.start[1], self.start[0] - self.end[0]
        length = math.copysign(math.hypot(x, y), x if self.is_steep else y)
        return x / length, y / length

    def spans(self, point: Point) -> bool:
        """Whether a point on the endless line lies between the two ends."""
        return max(math.dist(point, self.start), math.dist(point, self.end)) <= math.dist(*self)

    def meets(self, size: FrameSize) -> bool:
        """Whether some of it lies in a frame of this size, or along its edge."""
        return _passes_through(self.start, self.end, size, margin=0)


class Zone(NamedTuple):
    """A polygon in which objects are timed."""

    corners: tuple[Point, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        points = _parse_points(text)
        if len(points) < 3 or not cv2.contourArea(cv2.convexHull(np.array(points, np.float32))):
            raise UsageError(
                f"--zone {text}: give three or more corners in pixels, as in 0,0,200,0,200,90,0,90."
            )
        return cls(tuple(points))

    def meets(self, size: FrameSize) -> bool:
        """Whether it covers some of a frame of this size."""
        edges = pairwise([*self.corners, self.corners[0]])
        if any(_passes_through(start, end, size, margin=1) for start, end in edges):
            return True
        middle = (size[1] / 2, size[0] / 2)
        return cv2.pointPolygonTest(np.array(self.corners, np.float32), middle, False) > 0


def _passes_through(start: Point, end: Point, size: FrameSize, margin: int) -> bool:
    """Whether a stretch of a segment lies in a frame, at least `margin` pixels from its edge."""
    rectangle = (margin, margin, size[1] + 1 - 2 * margin, size[0] + 1 - 2 * margin)
    rounded = [(round(x), round(y)) for x, y in (start, end)]
    is_inside, first, last = cv2.clipLine(rectangle, rounded[0], rounded[1])
    return is_inside and first != last


def _parse_points(text: str) -> list[Point]:
    """Parse "x1,y1,x2,y2,..." into points. Malformed text gives none."""
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        return []
    if len(numbers) % 2 or not all(abs(number) <= _FARTHEST for number in numbers):
        return []
    return list(zip(numbers[::2], numbers[1::2], strict=True))


class Crossing(NamedTuple):
    """One crossing of a line. `observation` is the first on the new side."""

    observation: Observation
    direction: str


class LineCounter:
    """Finds one track's crossings of one line."""

    def __init__(self, line: Line) -> None:
        self._line, self._normal = line, line.normal
        self._side: bool | None = None  # true is along the normal
        self._last: tuple[Point, float] | None = None  # a centre, and its signed distance
        self._reach = 0.0  # that distance, as a share of the box's extent
        self._passed: Observation | None = None  # None if it last went around an end of the line

    def update(self, observation: Observation) -> Crossing | None:
        (x, y), (across_x, across_y) = observation.centre, self._normal
        distance = (x - self._line.start[0]) * across_x + (y - self._line.start[1]) * across_y
        if self._last and (self._last[1] >= 0) != (distance >= 0):
            (last_x, last_y), last_distance = self._last
            share = last_distance / (last_distance - distance)
            place = (last_x + share * (x - last_x), last_y + share * (y - last_y))
            self._passed = observation if self._line.spans(observation.clamp(place)) else None
        width, height = observation.sides
        self._last = (x, y), distance
        self._reach = distance / (width * abs(across_x) + height * abs(across_y))
        return self._check_side(_OFF_THE_LINE if self._side is None else _CLEAR)

    def end(self) -> Crossing | None:
        return self._check_side(_OFF_THE_LINE)

    def _check_side(self, needed_reach: float) -> Crossing | None:
        if abs(self._reach) < needed_reach:
            return None
        before, self._side = self._side, self._reach > 0
        if before in (None, self._side) or self._passed is None:
            return None
        return Crossing(self._passed, self._line.directions[self._side])


class Visit(NamedTuple):
    """A visit to a zone. It lasts until the first frame outside, or else the track's end."""

    first: Observation
    last: Observation
    left_at: float


class ZoneCounter:
    """Finds one track's visits to one zone."""

    def __init__(self, zone: Zone) -> None:
        self._corners = np.array(zone.corners, np.float32)
        self._visit: Visit | None = None

    @property
    def is_inside(self) -> bool:
        return self._visit is not None

    def update(self, observation: Observation) -> Visit | None:
        """Take the track's next observation, and give the visit that it ends, if any."""
        centre, visit = observation.clamp(observation.centre), self._visit
        depth = cv2.pointPolygonTest(self._corners, centre, True)
        if depth >= 0:
            first = visit.first if visit else observation
            self._visit = Visit(first, observation, observation.seconds)
        elif visit:
            if visit.left_at == visit.last.seconds:
                self._visit = visit._replace(left_at=observation.seconds)
            if -depth > _CLEAR_OF_ZONE * math.sqrt(math.prod(observation.sides)):
                return self.end()
        return None

    def end(self) -> Visit | None:
        visit, self._visit = self._visit, None
        return visit
