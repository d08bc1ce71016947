"""How boxes overlap, in NumPy, for the code that runs without PyTorch."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray


def box_areas(boxes: NDArray[Any]) -> NDArray[Any]:
    return (boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(-1)


def intersection(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """The area that two boxes share. The shapes (..., 4) broadcast."""
    near = np.maximum(first[..., :2], second[..., :2])
    far = np.minimum(first[..., 2:], second[..., 2:])
    return (far - near).clip(min=0).prod(-1)


def paired_iou(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """The IoU of boxes whose shapes (..., 4) broadcast. It is 0 for two empty boxes."""
    shared = intersection(first, second)
    union = box_areas(first) + box_areas(second) - shared
    return shared / np.where(union > 0, union, 1)


def pairwise_iou(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """The IoU (N, M) of each of the boxes (N, 4) with each of the boxes (M, 4)."""
    return paired_iou(first[:, None], second)


def batched_nms(
    boxes: NDArray[Any], scores: NDArray[Any], groups: NDArray[Any], iou_threshold: float
) -> NDArray[np.intp]:
    """The rows that NMS keeps, best first, as `detcli.ops.batched_nms` gives them."""
    order, is_kept = np.argsort(-scores, kind="stable"), np.zeros(len(boxes), np.bool_)
    # OpenCV wants a corner and two sides, and scores above 0 that it would round to float32.
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.float64)
    for group in np.unique(groups):
        rows = order[groups[order] == group]
        falling = list(range(len(rows), 0, -1))
        kept = cv2.dnn.NMSBoxes(rectangles[rows].tolist(), falling, 0, iou_threshold)
        is_kept[rows[list(kept)]] = True
    return order[is_kept[order]]
