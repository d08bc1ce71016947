"""Decoding the images that a Python program holds: bytes, files, PIL images, arrays, tensors."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Union

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detcli.config.model import MOST_CHANNELS, InputConfig
from detcli.errors import UsageError
from detcli.media.images import read_stack
from detcli.media.pillow_formats import raster_of
from detcli.media.raster import Raster, StackFrame

if TYPE_CHECKING:
    from torch import Tensor

ImageLike = Union[str, os.PathLike[str], bytes, IO[bytes], Image.Image, NDArray[Any], "Tensor"]

IN_MEMORY = "The image data"  # what errors call an image that has no file
# Resizing a tensor of fractions may take a few of them a little past 0 or 1.
_OVERSHOOT = 0.25


def decode_in_memory(
    image: Any, max_pixels: int, input: InputConfig | None
) -> Iterable[StackFrame]:
    """Decode an image. `max_pixels` limits encoded ones: the rest are the caller's own."""
    if isinstance(image, np.ndarray):
        return [StackFrame(_from_array(image, input or InputConfig()))]
    if isinstance(image, Image.Image):
        try:
            return [StackFrame(raster_of(image))]
        except (OSError, ValueError) as error:  # Pillow reads its file only now.
            raise UsageError(f"The PIL image cannot be read ({error}). Open it again.") from error
    if _is_tensor(image):
        return [StackFrame(_from_tensor(image, input or InputConfig()))]
    if _is_encoded(image):
        return read_stack(_content_of(image), Path(IN_MEMORY), max_pixels, input)
    remedy = "For several images, use predict_many. " if isinstance(image, Iterable) else ""
    raise UsageError(
        f"Cannot predict on a {type(image).__name__}. {remedy}An image is a path, encoded bytes, "
        "a binary file, a PIL image, an array or a tensor."
    )


def is_one_item(items: Any) -> bool:
    """Whether this is one path or image, though it may be iterable, and not several."""
    if isinstance(items, np.ndarray) or _is_tensor(items):
        return items.ndim in (0, 2, 3)
    is_iterable = isinstance(items, Iterable) or hasattr(items, "__getitem__")  # as a Dataset
    return isinstance(items, str) or _is_encoded(items) or not is_iterable


def _is_tensor(image: Any) -> bool:
    """Check for a tensor without importing PyTorch."""
    return isinstance(image, getattr(sys.modules.get("torch"), "Tensor", ()))


def _is_encoded(image: Any) -> bool:
    return isinstance(image, bytes | bytearray | memoryview) or hasattr(image, "read")


def _content_of(image: Any) -> bytes:
    """Get the bytes. A file is read from its start, since one just written stands at its end."""
    if hasattr(image, "read"):
        try:
            if getattr(image, "seekable", bool)():
                image.seek(0)
            image = image.read()
        except (OSError, ValueError) as error:
            remedy = "Open it for reading, in binary mode ('rb')."
            raise UsageError(f"The file object cannot be read ({error}). {remedy}") from error
    if not isinstance(image, bytes | bytearray | memoryview):
        kind = type(image).__name__
        raise UsageError(f"The file object gave a {kind}. Open it in binary mode ('rb').")
    if not len(image):
        raise UsageError("The image data is empty. Pass the content of an image file.")
    return bytes(image)


def _takes_rgb(input: InputConfig) -> bool:
    return input.takes_pictures and not input.channels


def _is_channel_axis(length: int, input: InputConfig) -> bool:
    return length in (1, 3, 4) if _takes_rgb(input) else 0 < length <= MOST_CHANNELS


def _from_array(array: NDArray[Any], input: InputConfig) -> Raster:
    """Take grey, RGB or RGBA or, for a model with channels of its own, (H, W, C) or (C, H, W)."""
    values = array[..., None] if array.ndim == 2 else array
    if values.ndim == 3 and not _takes_rgb(input) and len(values) < min(values.shape[1:]):
        values = values.transpose(1, 2, 0)
    is_image = values.ndim == 3 and values.size and values.dtype.kind in "biuf"
    if not is_image or (_takes_rgb(input) and not _is_channel_axis(values.shape[2], input)):
        wanted = "(height, width, 3) of RGB" if _takes_rgb(input) else "(height, width, channels)"
        raise UsageError(f"An image array must be {wanted}, not {array.shape}.")
    is_colour = _takes_rgb(input) and values.shape[2] > 1
    return Raster(values, is_colour, has_alpha=is_colour and values.shape[2] == 4)


def _from_tensor(tensor: "Tensor", input: InputConfig) -> Raster:
    """Take a tensor, whose channels may come first and whose floats run from 0 to 1."""
    values = tensor.detach().cpu()
    values = values[0] if values.ndim == 4 and len(values) == 1 else values
    if values.ndim == 3 and _is_channel_axis(len(values), input):
        values = values.permute(1, 2, 0)
    if values.ndim != 2 and (values.ndim != 3 or not _is_channel_axis(values.shape[2], input)):
        remedy = " For a batch, use predict_many." if values.ndim == 4 else ""
        wanted, shape = f"({input.network_channels}, height, width)", tuple(tensor.shape)
        raise UsageError(f"An image tensor must be {wanted}, not {shape}.{remedy}")
    if not values.is_floating_point() or not values.numel():
        return _from_array(values.numpy(), input)
    array = values.float().numpy()
    if input.value_range or input.usual_ranges:  # The model has a rule for such values.
        return _from_array(array, input)
    if not array.min() >= -_OVERSHOOT:
        raise UsageError(
            f"The tensor has values of {array.min():.3g}, so it is not plain pixels. Pass RGB from "
            "0 to 1: the model normalises it itself."
        )
    white = 1.0 if array.max() <= 1 + _OVERSHOOT else max(float(array.max()), 255.0)
    return _from_array((array * (255 / white)).clip(0, 255).round().astype(np.uint8), input)
