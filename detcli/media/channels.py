"""Images with other channels than red, green and blue: which a model takes, and how to see them."""

import colorsys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli.config.model import MOST_CHANNELS, InputConfig
from detcli.errors import FileError
from detcli.media.raster import Pixels

_OPENCV_CHANNELS = 4


def chosen_channels(count: int, is_colour: bool, input: InputConfig, name: Path | str) -> list[int]:
    """The indices of the channels that a model takes, of an image that has `count`."""
    has = f"has {count} channel{'s' * (count > 1)}"
    chosen = [number - 1 for number in input.channels or range(1, count + 1)]
    if max(chosen) >= count:
        cause = f"{has}, and model.input.channels asks for number {max(chosen) + 1}."
        remedy = "Give an image like the training images, or set that to its own numbers."
        raise FileError(name, f"{cause} {remedy}", "wrong-channels")
    if input.takes_pictures and is_colour and not input.channels:
        return chosen[:3]
    # A model of grey images takes a colour photo, since grey ones are often saved in colour.
    fitting = {None: (1, 2, 3), 1: (1,)}.get(input.channel_count, (input.channel_count,))
    if len(chosen) in fitting:
        return chosen
    wanted = input.channel_count or 3
    picked = f", of which model.input.channels picks {len(chosen)}" if input.channels else ""
    remedy = "Give an image like the training images."
    if count > wanted:
        example = str(list(range(1, wanted + 1))).replace(" ", "")
        remedy = f"Say which to use, as in --set 'model.input.channels={example}'."
    cause = f"{has}{picked}, and the model takes {wanted}. {remedy}"
    raise FileError(name, cause, "wrong-channels")


def shown_channels(count: int, is_colour: bool) -> list[int]:
    """The indices of the channels that a picture shows, where no model has a say."""
    return list(range(3 if is_colour else min(count, MOST_CHANNELS)))


def composite(pixels: Pixels) -> Pixels:
    """Show (H, W, C) as RGB. Each channel has a hue, and the brightest one shows."""
    count = pixels.shape[2]
    if count == 3:
        return pixels
    if count == 1:
        return pixels.repeat(3, axis=2)
    picture = np.zeros((*pixels.shape[:2], 3), np.uint8)
    for channel in range(count):
        # Two channels are magenta and green, which colour-blind people tell apart too.
        colour = np.array(colorsys.hsv_to_rgb((5 / 6 + channel / count) % 1, 1, 1), np.float32)
        np.maximum(picture, (pixels[..., channel, None] * colour).astype(np.uint8), out=picture)
    return picture


def by_four_channels(work: Callable[[NDArray[Any]], Any], pixels: NDArray[Any]) -> NDArray[Any]:
    """Apply a function of OpenCV, most of which take only four channels, to any (H, W, C)."""
    if pixels.ndim == 2 or 1 < pixels.shape[2] <= _OPENCV_CHANNELS:
        return work(pixels)
    starts = range(0, pixels.shape[2], _OPENCV_CHANNELS)
    return np.dstack([work(pixels[..., start : start + _OPENCV_CHANNELS]) for start in starts])
