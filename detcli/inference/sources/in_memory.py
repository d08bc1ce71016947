"""Decoding the images that a Python program holds: bytes, files, PIL images, arrays, tensors."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Union

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detcli.errors import UsageError
from detcli.media import images
from detcli.media.images import Pixels, ValueRange

if TYPE_CHECKING:
    from torch import Tensor

ImageLike = Union[str, os.PathLike[str], bytes, IO[bytes], Image.Image, NDArray[Any], "Tensor"]

_CHANNEL_COUNTS = (1, 3, 4)
# Resizing a tensor of fractions may take a few of them a little past 0 or 1.
_OVERSHOOT = 0.25


def decode_in_memory(image: Any, max_pixels: int, value_range: ValueRange) -> Pixels:
    """Convert an image to RGB. `max_pixels` limits encoded ones: the rest are the caller's own."""
    if isinstance(image, np.ndarray):
        return images.from_array(image, value_range)
    if isinstance(image, Image.Image):
        try:
            return images.from_pillow(image, value_range)
        except (OSError, ValueError) as error:  # Pillow reads its file only now.
            raise UsageError(f"The PIL image cannot be read ({error}). Open it again.") from error
    if _is_tensor(image):
        return _from_tensor(image, value_range)
    if _is_encoded(image):
        content = _content_of(image)
        return images.decode_image(content, Path("The image data"), max_pixels, value_range)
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


def _from_tensor(tensor: "Tensor", value_range: ValueRange) -> Pixels:
    """Convert a tensor, whose channels may come first and whose floats run from 0 to 1."""
    values = tensor.detach().cpu()
    values = values[0] if values.ndim == 4 and len(values) == 1 else values
    if values.ndim == 3 and len(values) in _CHANNEL_COUNTS:
        values = values.permute(1, 2, 0)
    if values.ndim != 2 and (values.ndim != 3 or values.shape[2] not in _CHANNEL_COUNTS):
        remedy = " For a batch, use predict_many." if values.ndim == 4 else ""
        shape = tuple(tensor.shape)
        raise UsageError(f"An image tensor must be (3, height, width), not {shape}.{remedy}")
    if not values.is_floating_point() or not values.numel():
        return images.from_array(values.numpy(), value_range)
    array = values.float().numpy()
    if value_range is None and not array.min() >= -_OVERSHOOT:
        raise UsageError(
            f"The tensor has values of {array.min():.3g}, so it is not plain pixels. Pass RGB from "
            "0 to 1: the model normalises it itself."
        )
    own_range = (0.0, 1.0 if array.max() <= 1 + _OVERSHOOT else max(float(array.max()), 255.0))
    return images.from_array(array, value_range or own_range)
