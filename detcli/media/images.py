"""The one image decoder: any still image in, (H, W, 3) of 8-bit RGB out."""

import base64
import hashlib
import io
import logging
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, TiffImageFile

from detcli.config.data import MAX_PIXELS
from detcli.errors import FileError, UsageError
from detcli.io.text import read_bytes, read_json
from detcli.media.thumbnails import thumbnail

log = logging.getLogger(__name__)

Pixels = NDArray[np.uint8]
ValueRange = tuple[float, float] | None

LONGEST_JPEG_SIDE = 65_500
_LEAST_DECODED = 48  # pixels on a side, which are enough for a true thumbnail

# Photos of these kinds count as images, so that they are named in an error and not passed over.
_UNSUPPORTED_SUFFIXES = {".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm"}
HEIC_SUFFIXES = {".heic", ".heif", ".hif"}
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_JPEG_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".jp2"}
_OTHER_SUFFIXES = {".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"}
IMAGE_SUFFIXES = _JPEG_SUFFIXES | _OTHER_SUFFIXES | HEIC_SUFFIXES | _UNSUPPORTED_SUFFIXES
# For each EXIF orientation: transpose, then flip the rows, then flip the columns.
_ORIENTATIONS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


class ImageInfo(NamedTuple):
    """What checking an image finds out. The sizes are before and after its EXIF rotation."""

    stored_size: tuple[int, int]  # height, width
    upright_size: tuple[int, int]
    pages: int
    digest: int  # of the file's bytes
    pixel_digest: int  # of what they decode to, whatever the metadata
    thumbnail: NDArray[np.uint8]  # upright


def read_image(
    path: Path, max_pixels: int = MAX_PIXELS, value_range: ValueRange = None, upright: bool = True
) -> Pixels:
    """Read an image as (H, W, 3) of RGB. With `upright`, the EXIF rotation is applied."""
    return decode_image(image_bytes(path), path, max_pixels, value_range, upright)


def decode_image(
    content: bytes, name: Path, max_pixels: int, value_range: ValueRange, upright: bool = True
) -> Pixels:
    """Decode a file's content as `read_image` does. `name` is what the errors call it."""
    with open_image(content, name, max_pixels) as image:
        if _has_deep_colour(image):
            # Pillow would keep only the high byte, which turns 12-bit data black.
            flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
            image.load()
            deep = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
            if deep is None:
                raise ValueError("its 16-bit colour cannot be decoded")
            pixels = from_array(deep[..., ::-1], value_range)
            return _apply_orientation(pixels, image) if upright else pixels
        return from_pillow(image, value_range, upright)


def warn_of_pages(path: Path, max_pixels: int) -> None:
    if path.suffix.lower() in (".tif", ".tiff"):
        with open_image(image_bytes(path), path, max_pixels) as image:
            pages = getattr(image, "n_frames", 1)
            if pages > 1:
                log.warning("%s has %d pages; only the first is used.", path, pages)


def from_pillow(image: Image.Image, value_range: ValueRange = None, upright: bool = True) -> Pixels:
    is_deep = image.mode.startswith(("I", "F"))
    rgb = image
    if not is_deep and image.mode != "RGB":
        rgb = image.convert("RGBA" if image.has_transparency_data else "RGB")
    pixels = from_array(np.asarray(rgb), value_range)
    return _apply_orientation(pixels, image) if upright else pixels


def from_array(array: NDArray[Any], value_range: ValueRange = None) -> Pixels:
    """Convert grey, RGB or RGBA to 8-bit RGB. Deeper values span their own range or a set one."""
    channels = array[..., None] if array.ndim == 2 else array
    if channels.ndim != 3 or channels.shape[2] not in (1, 3, 4) or not channels.size:
        raise UsageError(f"An image array must be (height, width, 3) of RGB, not {array.shape}.")
    channels = channels[..., :3]
    if channels.dtype != np.uint8:
        values = np.nan_to_num(channels.astype(np.float32), posinf=0, neginf=0)
        low, high = value_range or (float(values.min()), float(values.max()))
        values = (values - low) * (255 / (high - low) if high > low else 0)
        channels = values.clip(0, 255).round().astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(channels, (*channels.shape[:2], 3)))


def inspect_image(path: Path, max_pixels: int) -> ImageInfo:
    """Prove that an image decodes to its end, as cheaply as its format allows."""
    content = image_bytes(path)
    with open_image(content, path, max_pixels) as image:
        full_size, has_deep_colour = image.size, _has_deep_colour(image)
        reduced = image.draft(None, (_LEAST_DECODED, _LEAST_DECODED))
        image.load()
        width, height = full_size if reduced else image.size
        small = thumbnail(image, reduced[1] if reduced else None)
        return ImageInfo(
            stored_size=(height, width),
            upright_size=(width, height) if _orientation(image)[0] else (height, width),
            pages=getattr(image, "n_frames", 1) if image.format == "TIFF" else 1,
            digest=_digest(content),
            # Of 16-bit colour, Pillow keeps too little to tell two images apart.
            pixel_digest=_digest(content if has_deep_colour else _decoded_bytes(image)),
            thumbnail=_apply_orientation(small, image),
        )


def _decoded_bytes(image: Image.Image) -> bytes:
    return f"{image.size}{image.getpalette()}".encode() + image.tobytes()


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def encode_image(pixels: Pixels, suffix: str) -> bytes:
    """Encode RGB or grey pixels as a file with that suffix."""
    ordered = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.ndim == 3 else pixels
    is_encoded, content = cv2.imencode(suffix, ordered)
    if not is_encoded:
        raise cv2.error(f"{pixels.shape[1]}x{pixels.shape[0]} pixels do not fit a {suffix} file")
    return content.tobytes()


def image_bytes(path: Path) -> bytes:
    """Read an image file's content. A missing or empty file is an error that says which."""
    if os.path.isdir(path):
        raise FileError(path, "is a folder. Name an image in it.", "missing-image")
    if not os.path.isfile(path):
        raise FileError(path, "is missing. Restore it, or check the path.", "missing-image")
    if path.suffix.lower() == ".json":  # LabelMe embeds its image.
        try:
            return base64.b64decode(read_json(path)["imageData"])
        except (KeyError, TypeError, ValueError) as error:
            raise FileError(path, "holds no image. Name an image file.", "damaged-image") from error
    if content := read_bytes(path):
        return content
    raise FileError(path, "is an empty file. Copy the image again.", "empty-image-file")


@contextmanager
def open_image(content: bytes, path: Path, max_pixels: int) -> Iterator[Image.Image]:
    """Open an image. A fault that shows inside the block becomes an error that names `path`."""
    try:
        with _open(content, path, max_pixels) as image:
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        cause = f"has more than {max_pixels:,} pixels. Shrink it, or raise data.max_pixels."
        raise FileError(path, cause, "huge-image") from error
    except UnidentifiedImageError as error:
        cause = "is not an image of a type that can be decoded. Convert it to JPEG or PNG."
        raise FileError(path, cause, "unsupported-image") from error
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, struct.error) as error:
        cause = f"is truncated or damaged ({error}). Copy the image again."
        raise FileError(path, cause, "damaged-image") from error


def _open(content: bytes, path: Path, max_pixels: int) -> Image.Image:
    """Open an image with the user's limit on pixels in place of Pillow's own.

    Pillow's is one for the whole process, so it is not ours to change. An image past it is handed
    to its format's own class, which does not ask.
    """
    has_heic_brand = content[4:8] == b"ftyp" and content[8:12] in _HEIC_BRANDS
    is_heic = has_heic_brand and b"avif" not in content[:64]
    try:
        image = _open_heic(content, path) if is_heic else Image.open(io.BytesIO(content))
        is_past_pillows_limit = False
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        known = [kind for kind, accepts in Image.OPEN.values() if accepts and accepts(content[:16])]
        if not known:
            raise
        image, is_past_pillows_limit = known[0](io.BytesIO(content), ""), True
    if image.width * image.height > max_pixels:
        raise Image.DecompressionBombError
    if is_past_pillows_limit and isinstance(image, TiffImageFile):
        # This class does ask, when it has to make room for its pixels.
        stored_size = (image.tag_v2[IMAGEWIDTH], image.tag_v2[IMAGELENGTH])
        image.im = Image.new(image.mode, stored_size, color=None).im
    return image


def _open_heic(content: bytes, path: Path) -> Image.Image:
    """Open a HEIC photo. Registering the plugin would change Pillow for the whole process."""
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        cause = (
            "is a HEIC photo, which needs an extra. In detcli's clone, run: pip install '.[heic]'"
        )
        raise FileError(path, cause, "unsupported-image") from error
    try:
        return HeifImageFile(io.BytesIO(content))
    except RuntimeError as error:
        raise ValueError(error) from error


def _has_deep_colour(image: Image.Image) -> bool:
    tiles = getattr(image, "tile", [])
    return image.mode in ("RGB", "RGBA") and any(";16" in str(tile[3]) for tile in tiles)


def _orientation(image: Image.Image) -> tuple[bool, bool, bool]:
    tag = image.getexif().get(ExifTags.Base.Orientation, 1)
    return _ORIENTATIONS.get(tag, (False, False, False))


def _apply_orientation(pixels: Pixels, image: Image.Image) -> Pixels:
    transpose, flip_rows, flip_columns = _orientation(image)
    pixels = pixels.swapaxes(0, 1) if transpose else pixels
    return np.ascontiguousarray(pixels[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1])
