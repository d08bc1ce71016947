"""Affine maps of continuous pixel coordinates, as (3, 3) matrices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def translation(x: float, y: float) -> NDArray[np.float64]:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def scaling(x: float, y: float) -> NDArray[np.float64]:
    return np.diag([x, y, 1.0])


def for_opencv(matrix: NDArray[Any]) -> NDArray[np.float64]:
    """The (2, 3) form of a matrix for OpenCV, whose pixel centres are whole numbers."""
    return (translation(-0.5, -0.5) @ matrix @ translation(0.5, 0.5))[:2]
