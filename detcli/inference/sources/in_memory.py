"""From what a Python program gives a `Detector` to pixels."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Union

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detcli.config.data import MAX_PIXELS
from detcli.errors import UsageError
from detcli.inference.sources.files import media_in
from detcli.media import images
from detcli.media.images import Pixels, ValueRange
from detcli.media.streams import redact_url
from detcli.media.video import FrameRange, is_video, read_video

if TYPE_CHECKING:
    from torch import Tensor

PathLike = str | os.PathLike[str]
ImageLike = Union[PathLike, bytes, IO[bytes], Image.Image, NDArray[Any], "Tensor"]

_CHANNEL_COUNTS = (1, 3, 4)
# Resizing a tensor of fractions may take a few of them a little past 0 or 1.
_OVERSHOOT = 0.25


class Given(NamedTuple):
    """One image, and where it came from if that was a file."""

    pixels: Pixels
    source: str | None = None
    frame: int | None = None
    time: float | None = None


def one_image(image: Any, value_range: ValueRange) -> Given:
    if isinstance(image, str | os.PathLike):
        return Given(_from_path(image, value_range), os.fspath(image))
    if isinstance(image, np.ndarray):
        return Given(images.from_array(image, value_range))
    if isinstance(image, Image.Image):
        try:
            return Given(images.from_pillow(image, value_range))
        except (OSError, ValueError) as error:  # Pillow reads its file only now.
            raise UsageError(f"The PIL image cannot be read ({error}). Open it again.") from error
    if _is_tensor(image):
        return Given(_from_tensor(image, value_range))
    if _is_encoded(image):
        content = _content_of(image)
        return Given(images.decode_image(content, Path("The image data"), MAX_PIXELS, value_range))
    remedy = "For several images, use predict_many. " if isinstance(image, Iterable) else ""
    raise UsageError(
        f"Cannot predict on a {type(image).__name__}. {remedy}An image is a path, encoded bytes, "
        "a binary file, a PIL image, an array or a tensor."
    )


def many_images(items: Any, value_range: ValueRange) -> Iterator[Given]:
    """A folder or a video stands for its images or frames, among other items too."""
    for item in [items] if _is_one_item(items) else items:
        if not isinstance(item, str | os.PathLike):
            given = one_image(item, value_range)
            # The caller may fill the same array again while this one waits for its batch.
            yield given._replace(pixels=given.pixels.copy())
            continue
        files = media_in(Path(item)) if os.path.isdir(item) else [item]
        if not files:
            raise UsageError(f"Found no images or videos in {item}. Check the path.")
        for file in files:
            if is_video(os.fspath(file)) and not _is_url(file):
                for frame in read_video(Path(file), MAX_PIXELS, FrameRange()):
                    yield Given(frame.pixels, os.fspath(file), frame.number, frame.seconds)
            else:
                yield one_image(file, value_range)


def _is_one_item(items: Any) -> bool:
    """Text, files and arrays can be iterated too, but only a stack of arrays yields images."""
    if isinstance(items, np.ndarray) or _is_tensor(items):
        return items.ndim in (0, 2, 3)
    return isinstance(items, str) or _is_encoded(items) or not _is_iterable(items)


def _is_iterable(items: Any) -> bool:
    return isinstance(items, Iterable) or hasattr(items, "__getitem__")  # as PyTorch's datasets


def _is_tensor(image: Any) -> bool:
    """A program that has not imported PyTorch has no tensors."""
    return isinstance(image, getattr(sys.modules.get("torch"), "Tensor", ()))


def _is_encoded(image: Any) -> bool:
    return isinstance(image, bytes | bytearray | memoryview) or hasattr(image, "read")


def _is_url(path: PathLike) -> bool:
    return "://" in os.fspath(path) and not os.path.exists(path)


def _from_path(path: PathLike, value_range: ValueRange) -> Pixels:
    if _is_url(path):
        raise UsageError(
            f"{redact_url(os.fspath(path))} is a URL. Download the image and pass its bytes, or "
            "give a stream to `detcli predict`."
        )
    if os.path.isdir(path) or (is_video(os.fspath(path)) and os.path.isfile(path)):
        kind = "folder" if os.path.isdir(path) else "video"
        raise UsageError(f"{path} is a {kind}, and not one image. Use predict_many.")
    images.warn_of_pages(Path(path), MAX_PIXELS)
    return images.read_image(Path(path), MAX_PIXELS, value_range)


def _content_of(image: Any) -> bytes:
    """A file is read from its start, since one that was just written stands at its end."""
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
    """By PyTorch's customs, channels come first and floats run from 0 to 1."""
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
