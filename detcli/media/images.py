"""The one way to read and write image files, whatever their format."""

import base64
import io
import os
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import cv2
from numpy.typing import NDArray

from detcli.config.data import MAX_PIXELS
from detcli.config.model import InputConfig
from detcli.errors import FileError
from detcli.io.text import read_bytes, read_json
from detcli.media.conversion import to_pixels
from detcli.media.georeference import Georeference
from detcli.media.pillow_formats import decode_frames
from detcli.media.raster import Pixels, Raster, StackFrame

LONGEST_JPEG_SIDE = 65_500

HEIC_SUFFIXES = {".heic", ".heif", ".hif"}
TIFF_SUFFIXES = {
    ".tif",
    ".tiff",
    ".btf",
    ".tf8",
    ".svs",
    ".ndpi",
    ".scn",
    ".qptiff",
    ".lsm",
    ".stk",
}
_JPEG_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".jp2"}
_OTHER_SUFFIXES = {".png", ".bmp", ".gif", ".webp", ".avif", ".ppm", ".pgm"}
_RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw")
_RAW = "is a camera's raw file, which cannot be decoded. Convert it to JPEG or TIFF."
_DICOM = "is a DICOM file, which cannot be decoded. Open it in Fiji, and save it as TIFF."
_VENDOR = "is in a microscope maker's own format. Open it in Fiji, and save it as TIFF."
_UNSUPPORTED = dict.fromkeys(_RAW_SUFFIXES, _RAW) | dict.fromkeys((".dcm", ".dicom"), _DICOM)
_UNSUPPORTED |= dict.fromkeys((".czi", ".nd2", ".lif", ".oir", ".vsi"), _VENDOR)
# Some that cannot be read count as images, so that they are named in an error and not passed over.
IMAGE_SUFFIXES = _JPEG_SUFFIXES | _OTHER_SUFFIXES | HEIC_SUFFIXES | TIFF_SUFFIXES
IMAGE_SUFFIXES |= {*_RAW_SUFFIXES, ".jxl", ".dcm", ".dicom"}
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read_image(
    path: Path, max_pixels: int = MAX_PIXELS, input: InputConfig | None = None, upright: bool = True
) -> Pixels:
    """Read an image as a model with this `input` takes it, or with None as an RGB picture."""
    return to_pixels(read_raster(path, max_pixels, input, upright), input, path)


def read_raster(
    path: Path, max_pixels: int = MAX_PIXELS, input: InputConfig | None = None, upright: bool = True
) -> Raster:
    """Read a file's first image. With `upright`, the EXIF rotation is applied."""
    frames = read_stack(image_source(path), path, max_pixels, input, upright, is_quick=True)
    with closing(frames):
        return next(frames).raster


def read_stack(
    source: Path | bytes,
    name: Path,
    max_pixels: int,
    input: InputConfig | None,
    upright: bool = True,
    is_quick: bool = False,
    in_windows: bool = False,
) -> Generator[StackFrame]:
    """Decode each image of what `image_source` gave. `name` is what the errors call it.

    If it `is_quick`, a TIFF's metadata is left out. With `in_windows`, a large TIFF is not decoded
    yet, and `max_pixels` does not hold for it.
    """
    if isinstance(source, bytes) and not is_tiff(source):
        yield from decode_frames(source, name, max_pixels, upright)
        return
    from detcli.media.tiff.stack import TiffOptions, open_tiff  # Most jobs need not wait for it.

    pages_are_channels = input is None or bool(input.channels) or not input.takes_pictures
    projects = bool(input and input.projection)
    options = TiffOptions(max_pixels, pages_are_channels, projects, upright, in_windows)
    with open_tiff(source, name, options) as stack:
        yield from stack.frames(with_metadata=not is_quick)


def read_map_position(path: Path) -> Georeference | None:
    """Where an image lies on the Earth, if it is a GeoTIFF. Its pixels are not decoded."""
    if path.suffix.lower() not in TIFF_SUFFIXES or not isinstance(image_source(path), Path):
        return None
    from detcli.media.tiff.stack import TiffOptions, open_tiff

    with open_tiff(path, path, TiffOptions(MAX_PIXELS)) as stack:
        return stack.metadata.georeference


def is_tiff(source: Path | bytes) -> bool:
    """Whether what `image_source` gave is a TIFF."""
    return isinstance(source, Path) or source.startswith(_TIFF_STARTS)


def image_source(path: Path) -> Path | bytes:
    """A file's content or, for a TIFF, which may be far larger than memory, its path."""
    if os.path.isfile(path):
        if cause := _UNSUPPORTED.get(path.suffix.lower()):
            raise FileError(path, cause, "unsupported-image")
        with suppress(OSError), path.open("rb") as file:  # `image_bytes` then says what is wrong.
            start = file.read(4)
            if start in _TIFF_STARTS:
                return path
            if start and path.suffix.lower() != ".json":
                return start + file.read()
    return image_bytes(path)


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


def encode_image(pixels: Pixels, suffix: str) -> bytes:
    """Encode RGB or grey pixels as a file with that suffix."""
    ordered = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.ndim == 3 else pixels
    is_encoded, content = cv2.imencode(suffix, ordered)
    if not is_encoded:
        raise cv2.error(f"{pixels.shape[1]}x{pixels.shape[0]} pixels do not fit a {suffix} file")
    return content.tobytes()


def encode_tiff(values: NDArray[Any], is_colour: bool = False) -> bytes:
    """Encode (H, W, C) of any depth as a TIFF that Fiji and napari open."""
    import tifffile

    content, options = io.BytesIO(), dict[str, Any](compression="zlib")
    if is_colour and values.shape[2] == 3:
        tifffile.imwrite(content, values, photometric="rgb", **options)
    elif values.shape[2] == 1:
        tifffile.imwrite(content, values[..., 0], **options)
    else:
        options |= {"photometric": "minisblack", "metadata": {"axes": "CYX"}}
        tifffile.imwrite(content, values.transpose(2, 0, 1), **options)
    return content.getvalue()
