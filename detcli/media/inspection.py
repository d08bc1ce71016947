"""Checking an image file: that it decodes to its end, what it holds, and what it looks like."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detcli.media import pillow_formats
from detcli.media.conversion import to_pixels
from detcli.media.images import image_source, is_tiff
from detcli.media.orientation import swaps_sides, turned_upright
from detcli.media.raster import Raster
from detcli.media.thumbnails import thumbnail

_LEAST_DECODED = 48  # pixels on a side, which are enough for a true thumbnail
COLOUR = 0  # as a number of channels: red, green and blue


class ImageInfo(NamedTuple):
    """What checking an image finds out. The sizes are before and after its EXIF rotation."""

    stored_size: tuple[int, int]  # height, width
    upright_size: tuple[int, int]
    digest: int  # of the file's bytes
    pixel_digest: int  # of what they decode to, whatever the metadata
    thumbnail: NDArray[np.uint8]  # upright
    channel_count: int
    is_deep: bool = False
    frames: int = 1
    has_unnamed_channels: bool = False  # They are pages, and the file does not say of what.


def inspect_image(path: Path, max_pixels: int) -> ImageInfo:
    """Prove that an image decodes to its end, as cheaply as its format allows."""
    source = image_source(path)
    if isinstance(source, Path) or is_tiff(source):
        return _inspect_tiff(source, path, max_pixels)
    with pillow_formats.open_image(source, path, max_pixels) as image:
        frames = pillow_formats.frame_count(image)
        is_deep = pillow_formats.has_more_bits_than_pillow(image, source)
        if is_deep or image.mode.startswith(("I", "F")) or image.has_transparency_data:
            raster = pillow_formats.raster_of(image, upright=False, content=source)
            info = _describe(raster, pillow_formats.orientation_of(image), _digest(source))
            return info._replace(frames=frames)
        full_size = image.size
        reduced = image.draft(None, (_LEAST_DECODED, _LEAST_DECODED))
        image.load()
        width, height = full_size if reduced else image.size
        small = thumbnail(image, reduced[1] if reduced else None)
        orientation = pillow_formats.orientation_of(image)
        return ImageInfo(
            stored_size=(height, width),
            upright_size=(width, height) if swaps_sides(orientation) else (height, width),
            digest=_digest(source),
            pixel_digest=_digest(f"{image.size}{image.getpalette()}".encode(), image.tobytes()),
            thumbnail=turned_upright(small, orientation),
            channel_count=1 if image.mode in ("1", "L") else COLOUR,
            frames=frames,
        )


def _inspect_tiff(source: Path | bytes, path: Path, max_pixels: int) -> ImageInfo:
    from detcli.media.tiff.stack import TiffOptions, open_tiff

    options = TiffOptions(max_pixels, pages_are_channels=True, upright=False)
    with open_tiff(source, path, options) as stack:
        raster = next(stack.frames(with_metadata=False)).raster
        are_unnamed = stack.has_unnamed_pages and stack.page_count > stack.count
    if isinstance(source, Path):
        with source.open("rb") as file:
            digest = int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])
    else:
        digest = _digest(source)
    info = _describe(raster, stack.orientation, digest)
    return info._replace(frames=stack.count, has_unnamed_channels=are_unnamed)


def _describe(raster: Raster, orientation: int, digest: int) -> ImageInfo:
    """`raster` is as it is stored. The same bytes have the same hash in any format."""
    height, width = raster.size
    is_colour = raster.is_colour and raster.channel_count == 3
    return ImageInfo(
        stored_size=(height, width),
        upright_size=(width, height) if swaps_sides(orientation) else (height, width),
        digest=digest,
        pixel_digest=_digest(f"{(width, height)}None".encode(), raster.array.tobytes()),
        thumbnail=turned_upright(thumbnail(Image.fromarray(to_pixels(raster))), orientation),
        channel_count=COLOUR if is_colour else raster.channel_count,
        is_deep=raster.is_deep,
    )


def _digest(*parts: bytes) -> int:
    return int.from_bytes(hashlib.sha256(b"".join(parts)).digest()[:8])
