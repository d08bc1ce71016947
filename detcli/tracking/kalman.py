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
_MEASUREMENT_NOISE = np.array([0.08, 0.08, 0.15, 0.15])
_ACCELERATION = np.array([0.3, 0.3, 0.1, 0.1])
_INITIAL_SPEED = np.array([16.0, 16.0, 1.0, 1.0])
# High-speed video is of faster things, so a first speed is also uncertain by this much a frame.
_INITIAL_STEP = np.array([0.5, 0.5, 0.0, 0.0])
# A fast object brakes and turns harder: by this share of its speed, in the length of its own box.
_TURNING = np.array([0.05, 0.05, 0.0, 0.0])
# Next to a neighbour, a box of quite another length is more often that neighbour's than its own.
MOST_GROWTH = 1.4


def xyxy_to_cxcywh(boxes: NDArray[Any]) -> NDArray[np.float64]:
    """Convert boxes (..., 4) to their centres and sides. A side is at least one pixel."""
    near, far = boxes[..., :2].astype(np.float64), boxes[..., 2:]
    return np.concatenate([(near + far) / 2, np.maximum(far - near, 1)], -1)


def cxcywh_to_xyxy(values: NDArray[Any]) -> NDArray[np.float64]:
    """The inverse of `xyxy_to_cxcywh`."""
    centres, halves = values[..., :2], np.maximum(values[..., 2:], 1) / 2
    return np.concatenate([centres - halves, centres + halves], -1)


def box_sizes(values: NDArray[Any]) -> NDArray[np.float64]:
    """The size of boxes (..., 4), as centres and sides: the side of a square of the same area."""
    return np.sqrt(np.maximum(values[..., 2:], 1).prod(-1))


def have_similar_size(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether two boxes, as centres and sides, could be of one object. The shapes broadcast.

    It goes by the longer side, since the shorter one swings with each step and each turn.
    """
    growth = first[..., 2:].max(-1) / second[..., 2:].max(-1)
    return (growth < MOST_GROWTH) & (growth > 1 / MOST_GROWTH)


class KalmanFilter(NamedTuple):
    """The filters of T boxes. Each of a box's four values has its own, so all fields are (T, 4)."""

    values: NDArray[np.float64]  # the centre's x and y, the width and the height, in pixels
    speeds: NDArray[np.float64]  # in pixels a second
    value_variance: NDArray[np.float64]
    covariance: NDArray[np.float64]
    speed_variance: NDArray[np.float64]

    @classmethod
    def initiate(cls, boxes: NDArray[Any]) -> Self:
        zeros = np.zeros((len(boxes), 4))
        return cls(
            values=xyxy_to_cxcywh(boxes),
            speeds=zeros,
            value_variance=zeros + _MEASUREMENT_NOISE**2,
            covariance=zeros,
            speed_variance=zeros + _INITIAL_SPEED**2,
        )

    @property
    def relative_speeds(self) -> NDArray[np.float64]:
        """(T,): how fast each centre moves, in box sizes a second."""
        return np.linalg.norm(self.speeds[:, :2], axis=1) / box_sizes(self.values)

    def restart(self, row: int, box: NDArray[Any], speed: NDArray[Any]) -> None:
        """Start one row afresh, in place, from a box (4,) and its centre's speed (2,)."""
        for field, fresh in zip(self, self.initiate(box[None]), strict=True):
            field[row] = fresh[0]
        self.speeds[row, :2] = speed

    def select(self, index: Any) -> "KalmanFilter":
        return KalmanFilter(*(field[index] for field in self))

    def concatenate(self, other: "KalmanFilter") -> "KalmanFilter":
        return KalmanFilter(*map(np.concatenate, zip(self, other, strict=True)))

    def predict(self, seconds: float) -> "KalmanFilter":
        """Move every box on by its speed, for so many seconds."""
        if seconds <= 0:
            return self
        noise = (_ACCELERATION**2 + _TURNING**2 * self.relative_speeds[:, None] ** 3) * seconds
        is_first_step = self.covariance == 0
        least_variance = is_first_step * (_INITIAL_STEP / seconds) ** 2
        speed_variance = np.maximum(self.speed_variance, least_variance)
        growth = 2 * seconds * self.covariance + seconds**2 * (speed_variance + noise / 3)
        return KalmanFilter(
            values=self.values + seconds * self.speeds,
            speeds=self.speeds,
            value_variance=self.value_variance + growth,
            covariance=self.covariance + seconds * (speed_variance + noise / 2),
            speed_variance=speed_variance + noise,
        )

    def update(self, rows: NDArray[Any], boxes: NDArray[Any]) -> "KalmanFilter":
        """Correct the rows (M,) that were measured at `boxes` (M, 4)."""
        innovation, weight = np.zeros_like(self.values), np.zeros_like(self.values)
        innovation[rows] = xyxy_to_cxcywh(boxes) - self.values[rows]
        weight[rows] = 1 / (self.value_variance[rows] + _MEASUREMENT_NOISE**2)
        value_gain, speed_gain = self.value_variance * weight, self.covariance * weight
        return KalmanFilter(
            values=self.values + value_gain * innovation,
            speeds=self.speeds + speed_gain * innovation,
            value_variance=(1 - value_gain) * self.value_variance,
            covariance=(1 - value_gain) * self.covariance,
            speed_variance=self.speed_variance - speed_gain * self.covariance,
        )

    def mahalanobis(self, boxes: NDArray[Any]) -> NDArray[np.float64]:
        """(T,): how many standard deviations each of the boxes (T, 4) lies from its prediction."""
        errors = (xyxy_to_cxcywh(boxes) - self.values) / box_sizes(self.values)[:, None]
        return np.sqrt((errors**2 / (self.value_variance + _MEASUREMENT_NOISE**2)).sum(1))
