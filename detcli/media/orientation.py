"""Turning an image upright, as its EXIF or TIFF tag asks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# For each value of the tag: transpose, then flip the rows, then flip the columns.
_STEPS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


def swaps_sides(orientation: int) -> bool:
    return orientation in _STEPS and _STEPS[orientation][0]


def turned_upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    transpose, flip_rows, flip_columns = _STEPS.get(orientation, (False, False, False))
    values = values.swapaxes(0, 1) if transpose else values
    return np.ascontiguousarray(values[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1])
