"""From an image's pixels to the network's input, for prediction."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from detcli.config.model import InputConfig
from detcli.data.geometry import Placement, fill_colour, place
from detcli.data.images import Pixels


def preprocess(pixels: Pixels, input: InputConfig) -> tuple[NDArray[np.float32], Placement]:
    """(H, W, 3) of RGB from 0 to 1, and where the image lies in it."""
    placement = place((pixels.shape[0], pixels.shape[1]), input)
    height, width = placement.resized
    resized: NDArray[Any]
    if input.resize == "fit":
        resized = resize(pixels, height, width)
    else:
        resized = _bilinear(pixels, height, width, align_corners=input.resize == "letterbox")
    canvas = np.empty((*placement.canvas, 3), np.float32)
    canvas[:] = np.tile(np.float32(fill_colour(input)), (canvas.shape[1], 1))
    inside = canvas[placement.top :, placement.left :][:height, :width]
    np.divide(resized, np.float32(255), out=inside)
    return canvas, placement


def resize(pixels: Pixels, height: int, width: int) -> Pixels:
    """Resize with antialiasing."""
    shrinks = height < pixels.shape[0] or width < pixels.shape[1]
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=method), np.uint8)


def _bilinear(pixels: Pixels, height: int, width: int, align_corners: bool) -> NDArray[np.float32]:
    """Resize in floats without antialiasing, as the programs that trained imported weights do."""
    values: NDArray[Any] = pixels
    for axis, new in enumerate((height, width)):
        old, steps = values.shape[axis], np.arange(new)
        if align_corners:
            at = steps * (old - 1) / max(new - 1, 1)
        else:
            at = ((steps + 0.5) * old / new - 0.5).clip(0, old - 1)
        low = at.astype(np.intp)
        share = (at - low).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        before = values.take(low, axis).astype(np.float32, copy=False)
        values = before + share * (values.take(np.minimum(low + 1, old - 1), axis) - before)
    return values
