"""Reading a window of a large TIFF, by decoding only the tiles or strips that it touches."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import TiffFrame, TiffPage

from detcli.media.tiff.errors import reading_tiff

Page = TiffPage | TiffFrame

# Neighbouring windows overlap, so this much of what was decoded last is kept.
_CACHE_BYTES = 160_000_000


def has_small_segments(page: TiffPage) -> bool:
    """Whether a part of a page can be read without most of the rest."""
    return page.is_final or _segment_bytes(page) <= _CACHE_BYTES / 4


class TiffWindows:
    """The values (H, W, C) of some pages of one file, which each hold one or more channels.

    `convert` is applied to each window. Threads may share it, and it keeps no file open.
    """

    def __init__(
        self,
        path: Path,
        pages: Sequence[Page],
        convert: Callable[[NDArray[Any]], NDArray[Any]],
        fill: float,
    ) -> None:
        self._path, self._convert, self._fill = path, convert, fill
        key = pages[0].keyframe
        assert key is not None
        self._key = key
        self._decode, self._byte_order = key.decode, key.parent.byteorder
        self._segments = [(page.dataoffsets, page.databytecounts) for page in pages]
        self._starts = [page.dataoffsets[0] if page.is_final else None for page in pages]
        self._segment = lru_cache(_CACHE_BYTES // _segment_bytes(key))(self._decoded_segment)
        self._size = key.imagelength, key.imagewidth
        corner = self[:1, :1]
        self.shape, self.dtype = (*self._size, corner.shape[2]), corner.dtype

    def __getitem__(self, window: tuple[slice, slice]) -> NDArray[Any]:
        rows, columns = (range(side)[own] for side, own in zip(self._size, window, strict=True))
        with reading_tiff(self._path):
            parts = [self._read(page, rows, columns) for page in range(len(self._segments))]
            return self._convert(parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2))

    def _read(self, page: int, rows: range, columns: range) -> NDArray[Any]:
        key = self._key
        planes, _, height, width, samples = key.shaped
        values = np.empty((len(rows), len(columns), planes, samples), key.dtype)
        if (start := self._starts[page]) is not None:
            # The map is dropped again, or the parts that were read would pile up in memory.
            stored = values.dtype.newbyteorder(self._byte_order)
            whole = np.memmap(self._path, stored, "r", start, (planes, height, width, samples))
            window = whole[:, rows.start : rows.stop, columns.start : columns.stop]
            values[:] = window.transpose(1, 2, 0, 3)
        else:
            self._fill_from_segments(values, page, rows, columns)
        return values.reshape(len(rows), len(columns), planes * samples)

    def _fill_from_segments(
        self, values: NDArray[Any], page: int, rows: range, columns: range
    ) -> None:
        high, wide = _segment_size(self._key)
        down, across = math.ceil(self._size[0] / high), math.ceil(self._size[1] / wide)
        for plane, row, column in product(
            range(values.shape[2]),
            range(rows.start // high, math.ceil(rows.stop / high)),
            range(columns.start // wide, math.ceil(columns.stop / wide)),
        ):
            top, left = row * high - rows.start, column * wide - columns.start
            target = values[max(top, 0) : top + high, max(left, 0) : left + wide, plane]
            segment = self._segment(page, (plane * down + row) * across + column)
            if segment is None:  # A sparse file leaves out what holds no data.
                target[:] = self._fill
            else:
                inside = segment[max(-top, 0) :, max(-left, 0) :]
                target[:] = inside[: target.shape[0], : target.shape[1]]

    def _decoded_segment(self, page: int, index: int) -> NDArray[Any] | None:
        offsets, lengths = self._segments[page]
        if not (offsets[index] and lengths[index]):
            return None
        with self._path.open("rb") as file:
            file.seek(offsets[index])
            content = file.read(lengths[index])
        key = self._key
        segment = self._decode(content, index, jpegtables=key.jpegtables, jpegheader=key.jpegheader)
        assert segment[0] is not None
        return segment[0][0]


def _segment_size(page: TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip, page.imagelength), page.imagewidth


def _segment_bytes(page: TiffPage) -> int:
    assert page.dtype is not None
    return math.prod(_segment_size(page)) * page.shaped[-1] * page.dtype.itemsize
