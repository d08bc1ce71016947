"""A mask image as one number for each pixel, however it was saved."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detcli.errors import FileError
from detcli.media.images import TIFF_SUFFIXES, image_source
from detcli.media.pillow_formats import open_image
from detcli.structures.masks import Bitmap

# A grey pixel's value is its level, and a coloured one's is this plus its 24 bits.
_FIRST_COLOUR = 1 << 24
TRANSPARENT = -1
NEIGHBOURS = np.ones((3, 3), np.uint8)
_SOFT_EDGE = np.ones((7, 7), np.uint8)  # It reaches across one.
# These are shares of a soft mask's contrast. Values closer than the first are one value, and a
# JPEG's pixels are flat where they vary by less than the second.
_SAME_VALUE, _JPEG_NOISE = 0.25, 0.04
# Soft edges need room between black and white. Ids and class numbers are seldom so far apart.
_MIN_SOFT_CONTRAST = 48

Values = NDArray[np.float64]  # (H, W)


class MaskImage(NamedTuple):
    """A decoded mask. `indices` has the palette index of each value, if there is a palette."""

    values: Values
    indices: dict[float, int]
    is_lossy: bool


def read_mask_image(file: Path, max_pixels: int, page: int = 0) -> MaskImage:
    source = image_source(file)
    if isinstance(source, Path):
        return _from_tiff(source, max_pixels, page)
    with open_image(source, file, max_pixels) as image:
        if image.mode == "P":
            return _from_palette(np.asarray(image), np.asarray(image.convert("RGBA")))
        if image.mode.startswith(("I", "F")) or image.mode == "L":
            values = _from_grey(np.asarray(image))
        else:
            values = _from_rgba(np.asarray(image.convert("RGBA")))
        return MaskImage(values, {}, image.format in ("JPEG", "MPO"))


def count_pages(file: Path, max_pixels: int) -> int:
    if file.suffix.lower() not in TIFF_SUFFIXES or not isinstance(image_source(file), Path):
        return 1
    from detcli.media.tiff.stack import TiffOptions, open_tiff

    with open_tiff(file, file, TiffOptions(max_pixels)) as stack:
        return stack.page_count


def _from_tiff(file: Path, max_pixels: int, page: int) -> MaskImage:
    from detcli.media.tiff.stack import TiffOptions, open_tiff

    with open_tiff(file, file, TiffOptions(max_pixels)) as stack:
        stored, palette = stack.stored_page(page)
    if palette is not None:
        indices = stored[..., 0].astype(np.intp)
        return _from_palette(indices, _as_rgba(palette[indices]))
    if stored.shape[2] == 1:
        grey = stored[..., 0] * 255 if stored.dtype == bool else stored[..., 0]
        return MaskImage(_from_grey(grey), {}, False)
    if stored.shape[2] > 4 or stored.min() < 0:
        raise FileError(file, "has several numbers for each pixel. Save the mask with one channel.")
    return MaskImage(_from_rgba(_as_rgba(stored)), {}, False)


def _from_grey(values: NDArray[Any]) -> Values:
    return np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0).clip(min=0)


def _as_rgba(samples: NDArray[Any]) -> NDArray[np.uint8]:
    """(H, W, 4), from grey and alpha, RGB or RGBA."""
    if samples.max() > 255:
        samples = samples // 256
    return np.asarray(Image.fromarray(samples.astype(np.uint8)).convert("RGBA"))


def _from_palette(indices: NDArray[Any], colours: NDArray[np.uint8]) -> MaskImage:
    """Decode by colour, since a program may have renumbered the indices from file to file."""
    values = _from_rgba(colours)
    by_index = np.zeros(int(indices.max()) + 1)
    by_index[indices] = values
    used = np.flatnonzero(np.bincount(indices.ravel())).tolist()
    if len({by_index[index] for index in used}) < len(used):  # The colours then say nothing.
        return MaskImage(indices.astype(np.float64), {index: index for index in used}, False)
    return MaskImage(values, {float(by_index[index]): index for index in used}, False)


def _from_rgba(pixels: NDArray[np.uint8]) -> Values:
    values, alpha = pack_colours(pixels[..., :3]), pixels[..., 3]
    # Some programs write an alpha of 0 all over, and mean nothing by it.
    if alpha.any() or values.min() == values.max():
        values[alpha <= alpha.max() // 2] = TRANSPARENT
    return values


def pack_colours(colours: Any) -> Values:
    """Pack colours (..., 3) into values (...)."""
    red, green, blue = np.moveaxis(np.asarray(colours, np.float64), -1, 0)
    is_grey = (red == green) & (green == blue)
    return np.where(is_grey, red, _FIRST_COLOUR + 65536 * red + 256 * green + blue)


def unpack_colours(values: Any) -> NDArray[np.float32]:
    """Unpack values (...) into colours (..., 3)."""
    values = np.asarray(values, np.float64)[..., None]
    bytes_ = values.astype(np.int64) >> np.array([16, 8, 0]) & 255
    return np.where(values >= _FIRST_COLOUR, bytes_, values).astype(np.float32)


def default_class_name(value: float) -> str:
    """Name a class by its value, for when no file names it."""
    return f"#{int(value) - _FIRST_COLOUR:06x}" if value >= _FIRST_COLOUR else f"{value:g}"


def _unique_inverse(values: Values) -> tuple[Values, NDArray[np.int64]]:
    """Do as `np.unique` with `return_inverse`, but sort only the starts of runs, for speed."""
    starts = np.diff(values, axis=1, prepend=np.nan) != 0
    distinct = np.unique(values[starts])
    return distinct, np.searchsorted(distinct, values)


def bitmaps_by_value(values: Values) -> Iterator[tuple[float, Bitmap]]:
    """Yield each value with its pixels, in rising order."""
    from scipy.ndimage import find_objects  # It is slow to import.

    distinct, places = _unique_inverse(values)
    for place, (rows, columns) in enumerate(find_objects(places + 1)):
        pixels = places[rows, columns] == place
        yield float(distinct[place]), Bitmap(pixels, columns.start, rows.start)


def connected_components(mask: Bitmap) -> list[Bitmap]:
    """Split a mask into its connected pieces. Pixels that meet at a corner are connected."""
    _, pieces, boxes, _ = cv2.connectedComponentsWithStats(mask.pixels.astype(np.uint8))
    return [
        Bitmap(pieces[y : y + height, x : x + width] == piece, mask.left + x, mask.top + y)
        for piece, (x, y, width, height, _) in enumerate(boxes.tolist())
        if piece
    ]


def has_interior(mask: Bitmap) -> bool:
    """Whether it is anywhere three pixels thick."""
    return bool(cv2.erode(mask.pixels.astype(np.uint8), NEIGHBOURS, borderValue=0).any())


def is_soft(image: MaskImage) -> bool:
    """Whether most of its values are mere steps between others, as at an antialiased edge."""
    values = image.values
    if image.is_lossy:
        return True
    distinct, places = _unique_inverse(values)
    if len(distinct) < 3 or (np.ptp(distinct) < _MIN_SOFT_CONTRAST and not (distinct % 1).any()):
        return False
    lowest, highest = cv2.erode(values, NEIGHBOURS), cv2.dilate(values, NEIGHBOURS)
    flat = np.bincount(places[lowest == highest], minlength=len(distinct))
    between = np.bincount(places[(lowest < values) & (values < highest)], minlength=len(distinct))
    is_step = (flat == 0) & (2 * between >= np.bincount(places.ravel()))
    return bool(2 * is_step.sum() >= len(distinct) - 1)


def find_levels(image: MaskImage) -> list[float]:
    """Find the few values that a soft mask was painted in, commonest first."""
    if image.values.min() == TRANSPARENT:  # Its colours may be a photo's, so the alpha decides.
        return [TRANSPARENT, 255]
    colours = unpack_colours(image.values)
    contrast = float(np.ptp(colours, axis=(0, 1)).max())
    spread = (cv2.dilate(colours, NEIGHBOURS) - cv2.erode(colours, NEIGHBOURS)).max(2)
    flat = image.values[spread <= _JPEG_NOISE * contrast * image.is_lossy]
    distinct, counts = np.unique(flat if flat.size else image.values, return_counts=True)
    levels = distinct_values(Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True))))
    if len(levels) == 1 and contrast:  # An object may be too small to be flat anywhere.
        farthest = np.abs(colours - unpack_colours(levels[0])).max(2).argmax()
        levels = distinct_values(Counter({levels[0]: 2, float(image.values.flat[farthest]): 1}))
    return levels


def distinct_values(counts: Counter[float]) -> list[float]:
    """List values commonest first, without those that are close to a commoner one."""
    values = np.array([value for value, _ in counts.most_common()])
    colours, kept = unpack_colours(values), []
    # Masks of floats run from 0 to 1. In all others, a few levels are only a JPEG's noise.
    contrast = 1 if colours.max() == 1 else max(float(np.ptp(colours)), 2 * _MIN_SOFT_CONTRAST)
    while len(values):
        kept.append(float(values[0]))
        is_far = np.abs(colours - colours[0]).max(1) > _SAME_VALUE * contrast
        is_far |= (values == TRANSPARENT) != (values[0] == TRANSPARENT)
        values, colours = values[is_far], colours[is_far]
    return kept


def quantise(values: Values, levels: Sequence[float]) -> Values:
    """Round each pixel to the nearest of the `levels`."""
    colours, nearest = unpack_colours(values), np.full(values.shape, float(TRANSPARENT))
    least = np.where(values == TRANSPARENT, 0, np.inf)
    for value in levels:
        if value == TRANSPARENT:
            continue
        distance = np.square(colours - unpack_colours(value)).sum(-1)
        nearest, least = np.where(distance < least, value, nearest), np.minimum(distance, least)
    return nearest


def within_soft_edges(values: Values, rounded: Values, ground: float) -> NDArray[np.bool_]:
    """Mark the pixels that are over halfway from the `ground` to the strongest level near them.

    So an object's edge is where it would be if the set had no fainter objects.
    """
    own, level = (
        np.abs(unpack_colours(each) - unpack_colours(ground)).max(2) for each in (values, rounded)
    )
    return 2 * own > cv2.dilate(level, _SOFT_EDGE)


def looks_like_a_photo(values: Values, hard: Values) -> bool:
    """Whether many pixels are far from their rounded values, as in no mask, however soft."""
    colours = unpack_colours(values)
    is_close = np.abs(colours - unpack_colours(hard)).max(2) <= _SAME_VALUE / 3 * np.ptp(colours)
    return bool(values.min() != TRANSPARENT and is_close.mean() < 0.6)
