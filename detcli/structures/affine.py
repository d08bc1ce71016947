"""Affine maps of continuous pixel coordinates, as (3, 3) matrices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def translation(x: float, y: float) -> NDArray[np.float64]:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def scaling(x: float, y: float) -> NDArray[np.float64]:
    return np.diag([x, y, 1.0])


def transform_boxes(boxes: NDArray[Any], matrix: NDArray[Any]) -> NDArray[Any]:
    """The upright boxes (N, 4) around the moved ones. Float32 boxes stay float32."""
    matrix = matrix.astype(np.result_type(boxes, np.float32))
    if only_scales_and_shifts(matrix):  # This is several times quicker.
        return boxes * matrix.diagonal()[[0, 1, 0, 1]] + matrix[[0, 1, 0, 1], 2]
    corners = boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ matrix[:2, :2].T + matrix[:2, 2]
    return np.hstack([corners.min(1), corners.max(1)])


def only_scales_and_shifts(matrix: NDArray[Any]) -> bool:
    return bool(matrix[0, 0] > 0 and matrix[1, 1] > 0 and matrix[0, 1] == matrix[1, 0] == 0)


def for_opencv(matrix: NDArray[Any]) -> NDArray[np.float64]:
    """The (2, 3) form of a matrix for OpenCV, whose pixel centres are whole numbers."""
    return (translation(-0.5, -0.5) @ matrix @ translation(0.5, 0.5))[:2]
