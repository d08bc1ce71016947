"""Where each tracked box is going: a Kalman filter with constant velocity.

Times are in seconds, and every spread is in units of the box's own size. So the same constants
serve any frame rate and any resolution.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

# Each is a standard deviation for the centre's x and y, the width and the height. The first is a
# detector's jitter. The second is how much a speed changes in a second, and the last is how fast
# an object may be when it is first seen.
_JITTER = np.array([0.08, 0.08, 0.15, 0.15])
_ACCELERATION = np.array([0.3, 0.3, 0.1, 0.1])
_FIRST_SPEED = np.array([16.0, 16.0, 1.0, 1.0])
# Next to a neighbour, a box of quite another length is more often that neighbour's than its own.
MOST_GROWTH = 1.4


def centres_and_sides(boxes: NDArray[Any]) -> NDArray[np.float64]:
    """(..., 4) of x, y, width and height. A side is at least one pixel."""
    near, far = boxes[..., :2].astype(np.float64), boxes[..., 2:]
    return np.concatenate([(near + far) / 2, np.maximum(far - near, 1)], -1)


def corners(values: NDArray[Any]) -> NDArray[np.float64]:
    """The inverse of `centres_and_sides`."""
    centres, halves = values[..., :2], np.maximum(values[..., 2:], 1) / 2
    return np.concatenate([centres - halves, centres + halves], -1)


def are_alike(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether two `centres_and_sides` could be of one object, by their size. The shapes broadcast.

    It goes by the longer side, since the shorter one swings with each step and each turn.
    """
    growth = first[..., 2:].max(-1) / second[..., 2:].max(-1)
    return (growth < MOST_GROWTH) & (growth > 1 / MOST_GROWTH)


class Motion(NamedTuple):
    """The filters of T boxes. Each of a box's four values has its own, so all fields are (T, 4)."""

    values: NDArray[np.float64]  # the centre's x and y, the width and the height, in pixels
    speeds: NDArray[np.float64]  # in pixels a second
    value_variance: NDArray[np.float64]
    covariance: NDArray[np.float64]
    speed_variance: NDArray[np.float64]

    @classmethod
    def starting_at(cls, boxes: NDArray[Any]) -> Self:
        zeros = np.zeros((len(boxes), 4))
        return cls(
            values=centres_and_sides(boxes),
            speeds=zeros,
            value_variance=zeros + _JITTER**2,
            covariance=zeros,
            speed_variance=zeros + _FIRST_SPEED**2,
        )

    def rows(self, index: Any) -> "Motion":
        return Motion(*(field[index] for field in self))

    def joined(self, other: "Motion") -> "Motion":
        return Motion(*map(np.concatenate, zip(self, other, strict=True)))

    def after(self, seconds: float) -> "Motion":
        """The filter's prediction step."""
        noise = _ACCELERATION**2 * seconds
        growth = 2 * seconds * self.covariance + seconds**2 * (self.speed_variance + noise / 3)
        return Motion(
            values=self.values + seconds * self.speeds,
            speeds=self.speeds,
            value_variance=self.value_variance + growth,
            covariance=self.covariance + seconds * (self.speed_variance + noise / 2),
            speed_variance=self.speed_variance + noise,
        )

    def corrected(self, rows: NDArray[Any], boxes: NDArray[Any]) -> "Motion":
        """The filter's update step, for the rows (M,) that were seen at `boxes` (M, 4)."""
        surprise, weight = np.zeros_like(self.values), np.zeros_like(self.values)
        surprise[rows] = centres_and_sides(boxes) - self.values[rows]
        weight[rows] = 1 / (self.value_variance[rows] + _JITTER**2)
        value_gain, speed_gain = self.value_variance * weight, self.covariance * weight
        return Motion(
            values=self.values + value_gain * surprise,
            speeds=self.speeds + speed_gain * surprise,
            value_variance=(1 - value_gain) * self.value_variance,
            covariance=(1 - value_gain) * self.covariance,
            speed_variance=self.speed_variance - speed_gain * self.covariance,
        )

    def distances(self, boxes: NDArray[Any]) -> NDArray[np.float64]:
        """(T, N): how many standard deviations each of N boxes lies from each prediction."""
        sizes = np.sqrt(np.maximum(self.values[:, 2:], 1).prod(1))[:, None, None]
        errors = (centres_and_sides(boxes) - self.values[:, None]) / sizes
        return np.sqrt((errors**2 / (self.value_variance + _JITTER**2)[:, None]).sum(2))
