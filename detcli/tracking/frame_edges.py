"""Boxes that the frame's edge cuts off, made whole again.

The box of an object that leaves the frame shrinks, so its centre slows down and never reaches the
edge. The side that is still in view moves truly, and the size is known from other frames.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli.tracking.zones import FrameSize, Observation

# A detector's box may stop short of the edge that cuts its object, by this share of the frame.
_EDGE_SHARE = 0.02
# An object is still coming into view while its box grows by this factor within this time.
_LEAST_GROWTH, _GROWTH_SECONDS = 1.05, 1.0


def cut_sides(boxes: NDArray[Any], frame_size: FrameSize | None) -> NDArray[np.bool_]:
    """(..., 4): which of x1, y1, x2, y2 lie at the edge, while the opposite side does not."""
    if frame_size is None:
        return np.zeros(boxes.shape, np.bool_)
    shares = boxes / (frame_size[::-1] * 2)
    is_near, is_far = shares[..., :2] < _EDGE_SHARE, shares[..., 2:] > 1 - _EDGE_SHARE
    return np.concatenate([is_near & ~is_far, is_far & ~is_near], -1)


def extend(boxes: NDArray[Any], is_cut: NDArray[np.bool_], sides: NDArray[Any]) -> NDArray[Any]:
    """Move the cut sides of boxes (..., 4) outwards, to widths and heights (..., 2) at least."""
    missing = np.maximum(sides - (boxes[..., 2:] - boxes[..., :2]), 0)
    return boxes + is_cut * np.concatenate([-missing, missing], -1)


class WholeBoxes:
    """Gives one track's observations with their boxes made whole, in order.

    An object's size is not known while it comes into view, so those observations wait until then.
    """

    def __init__(self) -> None:
        self._sides: Sequence[float] = (0.0, 0.0)  # the whole object's width and height
        self._entering: list[Observation] | None = []  # None once it has entered
        self._grown_area, self._grown_at = 0.0, 0.0

    def update(self, observation: Observation) -> list[Observation]:
        """Take the track's next observation, and give those that are ready."""
        is_cut = cut_sides(np.array(observation.box), observation.frame_size)
        whole = self._made_whole(observation) if is_cut.any() else observation
        self._sides = whole.sides
        if self._entering is None:
            return [whole]
        self._entering.append(observation)
        area = self._sides[0] * self._sides[1]
        if area > _LEAST_GROWTH * self._grown_area:
            self._grown_area, self._grown_at = area, observation.seconds
        is_entering = is_cut.any() and observation.seconds - self._grown_at < _GROWTH_SECONDS
        return [] if is_entering else self.flush()

    def flush(self) -> list[Observation]:
        """Give the observations that still wait."""
        waiting, self._entering = self._entering or [], None
        return list(map(self._made_whole, waiting))

    def _made_whole(self, observation: Observation) -> Observation:
        box = np.array(observation.box)
        whole = extend(box, cut_sides(box, observation.frame_size), np.array(self._sides))
        return observation._replace(box=whole.tolist())
