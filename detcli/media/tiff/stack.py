"""A TIFF's pages, sorted by its axes into images that each have all their channels."""

import io
import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from detcli.config.model import MOST_CHANNELS
from detcli.errors import FileError
from detcli.media.metadata import Metadata
from detcli.media.orientation import turned_upright
from detcli.media.raster import Raster, StackFrame, Values
from detcli.media.tiff import tags
from detcli.media.tiff.errors import reading_tiff
from detcli.media.tiff.windows import TiffWindows, has_small_segments

log = logging.getLogger(__name__)

# Run-length masks number an image's pixels in 32 bits.
MOST_WINDOWED_PIXELS = 2**32 - 1
_FEWEST_WINDOWED_PIXELS = 64_000_000
_UNNAMED_AXES = "QI"
# In other kinds, such as slides, the later series are pictures of the label and the like.
_KINDS_WITH_MANY_IMAGES = ("generic", "shaped", "ome")
_PILLOW_MODES = {
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.CIELAB: "LAB",
    PHOTOMETRIC.YCBCR: "YCbCr",
}
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)


class TiffOptions(NamedTuple):
    """How a TIFF is to be read."""

    max_pixels: int
    # Whether a few grey pages are channels, where the file does not say what they are.
    pages_are_channels: bool = False
    projects: bool = False  # Each pixel takes its highest value in any slice.
    upright: bool = True
    in_windows: bool = False  # if it is large


class _Layout(NamedTuple):
    """One series. `pages` (F, Z, C) numbers the pages of each frame, slice and channel."""

    series: TiffPageSeries
    pages: NDArray[np.int64]
    frame_axes: str


class TiffStack:
    """An open TIFF. A plain one is a stack of one frame."""

    def __init__(self, file: TiffFile, path: Path | None, name: Path, options: TiffOptions) -> None:
        self._file, self._path, self._name, self._options = file, path, name, options
        if not file.series:
            raise ValueError("it has no page")
        first, *others = file.series
        others = others if first.kind in _KINDS_WITH_MANY_IMAGES else []
        images = [first, *(own for own in others if not own.keyframe.subfiletype & 0b101)]
        self._layouts = [_layout(series, options) for series in images]
        self.count = sum(len(layout.pages) for layout in self._layouts)
        self.page_count = sum(layout.pages.size for layout in self._layouts)
        self.has_unnamed_pages = not set(first.axes).isdisjoint(_UNNAMED_AXES)
        self.orientation = int(first.keyframe.tags.valueof("Orientation", 1))

    @cached_property
    def metadata(self) -> Metadata:
        try:
            with reading_tiff(self._name):
                return tags.read_metadata(self._file, self._file.series[0].keyframe, self._path)
        except FileError as error:
            log.warning("%s: its scale and place cannot be read (%s).", self._name, error.__cause__)
            return Metadata()

    def frames(self, with_metadata: bool = True) -> Iterator[StackFrame]:
        """Decode each image. Unless they are times with a stated interval, they are 1 s apart."""
        with reading_tiff(self._name):
            is_timed = [layout.frame_axes for layout in self._layouts] == ["T"]
            interval = (tags.read_interval(self._file) if is_timed else None) or 1.0
        metadata = self.metadata if with_metadata else Metadata()
        images = ((layout.series, pages) for layout in self._layouts for pages in layout.pages)
        for number, (series, pages) in enumerate(images):
            with reading_tiff(self._name):
                raster = self._raster(series, pages)
            yield StackFrame(replace(raster, metadata=metadata), number * interval, self.count)

    def stored_page(self, number: int) -> tuple[NDArray[Any], NDArray[np.uint8] | None]:
        """One page (H, W, S) with its values as they are, and its palette (K, 3) if it has one."""
        pages = [(own.series, page) for own in self._layouts for page in own.pages.ravel().tolist()]
        series, page = pages[number]
        with reading_tiff(self._name):
            self._check_size(series)
            values = turned_upright(_read_page(series, page), self.orientation)
            return values, _palette(series.keyframe)

    def _raster(self, series: TiffPageSeries, pages: NDArray[np.int64]) -> Raster:
        key = series.keyframe
        convert, nodata = partial(_as_intensities, key), tags.read_nodata(key)
        values: Values
        if self._path and self._suits_windows(series, pages):
            own = [_stored(series, page) for page in pages[0]]
            values = TiffWindows(self._path, own, convert, nodata or 0)
        else:
            self._check_size(series)
            slices = (_joined([_read_page(series, page) for page in own]) for own in pages)
            orientation = self.orientation if self._options.upright else 1
            values = turned_upright(convert(reduce(np.fmax, slices)), orientation)
        is_one_page = pages.shape[1] == 1
        is_grey = key.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        alphas = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
        has_alpha = is_one_page and bool(key.extrasamples) and key.extrasamples[-1] in alphas
        return Raster(
            values,
            is_colour=is_one_page and not is_grey and values.shape[2] >= 3,
            has_alpha=has_alpha and values.shape[2] == key.samplesperpixel and _is_opacity(values),
            white_is_zero=key.photometric == PHOTOMETRIC.MINISWHITE,
            nodata=nodata,
        )

    def _suits_windows(self, series: TiffPageSeries, pages: NDArray[np.int64]) -> bool:
        key = series.keyframe
        is_large = key.imagelength * key.imagewidth > _FEWEST_WINDOWED_PIXELS
        is_plain = len(pages) == self.orientation == 1 and not series.is_multifile
        if not (self._options.in_windows and is_large and is_plain) or series.is_truncated:
            return False
        if key.imagelength * key.imagewidth > MOST_WINDOWED_PIXELS:
            cause = f"has more than {MOST_WINDOWED_PIXELS:,} pixels. Cut it into parts."
            raise FileError(self._name, cause, "huge-image")
        return has_small_segments(key)

    def _check_size(self, series: TiffPageSeries) -> None:
        key, limit = series.keyframe, self._options.max_pixels
        sides = series.shape[:2] if _has_channels_last(series) else key.shaped[1:4]
        if math.prod(sides) > limit:
            cause = f"has more than {limit:,} pixels. Shrink it, or raise data.max_pixels."
            raise FileError(self._name, cause, "huge-image")
        if key.imagedepth > 1 or key.dtype is None or key.dtype.kind == "c":
            raise NotImplementedError("it holds a volume, or complex numbers")


@contextmanager
def open_tiff(source: Path | bytes, name: Path, options: TiffOptions) -> Iterator[TiffStack]:
    """Open a file, or its content. `name` is what the errors call it."""
    path = source if isinstance(source, Path) else None
    with ExitStack() as opened:
        with reading_tiff(name):
            stream = source.open("rb") if isinstance(source, Path) else io.BytesIO(source)
            file = opened.enter_context(_parsed(opened.enter_context(stream)))
            stack = TiffStack(file, path, name, options)
        yield stack


def _parsed(stream: Any) -> TiffFile:
    # With `_multifile`, each file of an OME set would give the images of all of them.
    file = TiffFile(stream, _multifile=False)
    if file.is_stk and "UIC2tag" not in file.pages.first.tags:
        # Programs that save MetaMorph's images again keep a tag of its stacks, but not the data.
        stream.seek(0)
        return TiffFile(stream, is_stk=False)
    return file


def _layout(series: TiffPageSeries, options: TiffOptions) -> _Layout:
    key = series.keyframe
    if _has_channels_last(series):
        return _Layout(series, np.zeros((1, 1, 1), np.int64), "")
    # The axes that count pages come first, and those within a page after them.
    page_count, axes, sides = series.size // key.size, "", list[int]()
    for axis, side in zip(series.axes, series.shape, strict=True):
        if math.prod(sides) < page_count and side > 1:
            axes, sides = axes + axis, [*sides, side]
    if math.prod(sides) != page_count:
        axes, sides = "I", [page_count]
    could_be_channels = len(axes) == key.samplesperpixel == 1 and page_count <= MOST_CHANNELS
    if could_be_channels and axes in _UNNAMED_AXES and options.pages_are_channels:
        axes = axes if options.projects else "C"
    of_channels = [i for i, axis in enumerate(axes) if axis in "CS"]
    of_slices = [i for i, axis in enumerate(axes) if axis == "Z" and options.projects]
    others = [i for i in range(len(axes)) if i not in of_channels + of_slices]
    if options.projects and not of_slices:
        of_slices, others = others, []
    groups = (others, of_slices, of_channels)
    pages = np.arange(page_count).reshape(sides).transpose(others + of_slices + of_channels)
    pages = pages.reshape([math.prod(sides[i] for i in group) for group in groups])
    return _Layout(series, pages, "".join(axes[i] for i in others))


def _has_channels_last(series: TiffPageSeries) -> bool:
    """Whether it is an array (H, W, C) that was saved with no axes, and so as a page a row."""
    shape = series.shape
    return series.axes == "QYX" and shape[2] <= MOST_CHANNELS < min(shape[:2])


def _stored(series: TiffPageSeries, number: int) -> Any:
    page = series[int(number)]
    if page is None:
        raise ValueError(f"its page {number + 1} is missing")
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
    if max(ends, default=math.inf) > page.parent.filehandle.size:
        raise ValueError("it ends before its pixels do")
    return page


def _read_page(series: TiffPageSeries, number: int) -> NDArray[Any]:
    """(H, W, S), for a page of S samples."""
    key = series.keyframe
    if _has_channels_last(series):
        return series.asarray()
    if series.is_truncated:  # As in ImageJ's largest stacks, only the first page has a header.
        assert key.dtype is not None and series.dataoffset is not None
        file = key.parent
        file.filehandle.seek(series.dataoffset + int(number) * key.nbytes)
        values = file.filehandle.read_array(file.byteorder + key.dtype.char, key.size)
    else:
        values = _stored(series, number).asarray()
    planes, _, height, width, samples = key.shaped
    by_plane = values.reshape(planes, height, width, samples)
    return by_plane.transpose(1, 2, 0, 3).reshape(height, width, planes * samples)


def _is_opacity(values: Values) -> bool:
    """Whether the last of (H, W, C) is mostly clear or opaque. Programs call any 4th band alpha."""
    rows, columns = (slice(max(n // 2 - 512, 0), n // 2 + 512) for n in values.shape[:2])
    last = values[rows, columns][..., -1]
    highest = last.max()
    is_full = highest in (0, 255, 65535) or (highest == 1 and last.dtype.kind == "f")
    return bool(is_full and np.isin(last, (0, highest)).mean() > 0.5)


def _joined(channels: list[NDArray[Any]]) -> NDArray[Any]:
    return channels[0] if len(channels) == 1 else np.concatenate(channels, axis=2)


def _palette(key: TiffPage) -> NDArray[np.uint8] | None:
    if key.photometric != PHOTOMETRIC.PALETTE or key.colormap is None:
        return None
    colours = key.colormap.T
    return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)


def _as_intensities(key: TiffPage, values: NDArray[Any]) -> NDArray[Any]:
    """Undo the ways to store a picture that are neither grey values nor RGB. Both are (H, W, C)."""
    if (palette := _palette(key)) is not None and values.shape[2] == 1:
        return palette[values[..., 0].astype(np.intp)]
    if isinstance(key.bitspersample, int) and key.bitspersample < 8:
        return values.astype(np.uint8) * np.uint8(255 // (2**key.bitspersample - 1))
    mode = _PILLOW_MODES.get(key.photometric)  # type: ignore[call-overload]
    if mode is None or (mode == "YCbCr" and key.compression in _JPEG):  # The codec gave RGB.
        return values
    bands = values[..., : Image.getmodebands(mode)]
    bands = (bands >> 8 * (bands.itemsize - 1)).astype(np.uint8)
    return np.asarray(Image.frombytes(mode, bands.shape[1::-1], bands.tobytes()).convert("RGB"))
