"""How boxes overlap, in NumPy, for the code that runs without PyTorch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def box_areas(boxes: NDArray[Any]) -> NDArray[Any]:
    return (boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(-1)


def pairwise_intersection(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """(N, M): the area that each of the boxes (N, 4) shares with each of (M, 4)."""
    near = np.maximum(first[:, None, :2], second[:, :2])
    far = np.minimum(first[:, None, 2:], second[:, 2:])
    return (far - near).clip(min=0).prod(2)


def pairwise_iou(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """(N, M). It is 0 for two empty boxes."""
    shared = pairwise_intersection(first, second)
    union = box_areas(first)[:, None] + box_areas(second) - shared
    return shared / np.where(union > 0, union, 1)
