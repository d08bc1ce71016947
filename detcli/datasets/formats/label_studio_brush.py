"""The masks that Label Studio's brush paints: an RGBA image, run-length packed into bits.

The header is the number of values (32 bits), a value's width less 1 (5 bits), and four widths less
1 for the lengths of runs (4 bits each). Each run is then a bit that says whether one value repeats,
two bits that choose the width of its length, that length less 1, and its value or values.
"""

import numpy as np

from detcli.structures.masks import Bitmap

_CHANNELS = 4
_OPAQUE = 128


def brush_mask(packed: list[int], height: int, width: int, max_pixels: int) -> Bitmap:
    bits, position = "".join(f"{byte:08b}" for byte in bytes(iter(packed))), 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise ValueError("its brush mask is cut short")
        return int(bits[position - count : position], 2)

    total, value_width = take(32), take(5) + 1
    if total != _CHANNELS * height * width or height * width > max_pixels:
        raise ValueError(f"its brush mask does not fit an image of {width}x{height}")
    length_widths = [take(4) + 1 for _ in range(4)]
    is_painted, filled = np.zeros(total, np.bool_), 0
    while filled < total:
        repeats, length = take(1), take(length_widths[take(2)]) + 1
        values = [take(value_width) >= _OPAQUE for _ in range(1 if repeats else length)]
        is_painted[filled : filled + length] = values
        filled += length
    return Bitmap(is_painted.reshape(height, width, _CHANNELS)[..., -1]).trimmed()
