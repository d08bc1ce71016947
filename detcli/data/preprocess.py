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
    canvas[:] = np.tile(np.array(fill_colour(input), np.float32), (canvas.shape[1], 1))
    inside = canvas[placement.top :, placement.left :][:height, :width]
    np.divide(resized, np.float32(255), out=inside)
    return canvas, placement


def square_of(pixels: Pixels, left: int, top: int, side: int, input: InputConfig) -> Pixels:
    """A tile or a crop, padded where the image ends, so that all have one scale."""
    return padded(pixels[top : top + side, left : left + side], (side, side), input)


def padded(pixels: Pixels, size: tuple[int, int], input: InputConfig) -> Pixels:
    below, right = size[0] - pixels.shape[0], size[1] - pixels.shape[1]
    if not below and not right:
        return pixels
    colour = [255 * channel for channel in fill_colour(input)]
    return np.asarray(
        cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_CONSTANT, value=colour), np.uint8
    )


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
