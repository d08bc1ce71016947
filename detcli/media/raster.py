"""An image as its file has it: at its own depth, and with all its channels."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from detcli.media.metadata import Metadata

# (H, W, C) of bytes. That is RGB, unless it is for a model with channels of its own.
Pixels = NDArray[np.uint8]

# No instrument measures these, and many programs use them for "no data" without saying so.
_SENTINELS, _LARGEST_REAL_VALUE = (-9999, -32768), 1e30


class Values(Protocol):
    """(H, W, C): an array, or a reader that decodes only the window that is asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, window: tuple[slice, slice], /) -> NDArray[Any]: ...


@dataclass(frozen=True, eq=False)
class Raster:
    """One upright image. Measurements are taken from its `values`, and pictures made of them."""

    values: Values
    is_colour: bool = False  # Its first three channels are red, green and blue.
    has_alpha: bool = False  # The last of `values` is its opacity, and no channel.
    white_is_zero: bool = False
    nodata: float | None = None
    metadata: Metadata = Metadata()  # noqa: RUF009 - It cannot be changed.

    @property
    def size(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    @property
    def channel_count(self) -> int:
        return self.values.shape[2] - self.has_alpha

    @property
    def is_deep(self) -> bool:
        """Whether its values are anything but bytes, so that nothing says which one is white."""
        return self.values.dtype != np.uint8

    @property
    def is_windowed(self) -> bool:
        """Whether it is too large to hold, and is decoded a window at a time."""
        return not isinstance(self.values, np.ndarray)

    @property
    def array(self) -> NDArray[Any]:
        return self.values if isinstance(self.values, np.ndarray) else self.values[:, :]

    def missing(self, window: NDArray[Any]) -> NDArray[np.bool_] | None:
        """Mark the values (h, w, C) of a window of its `values` that hold no data, if any do."""
        channels, marks = window[..., : self.channel_count], []
        if channels.dtype.kind == "f":
            marks.append(~(np.abs(channels, dtype=np.float64) < _LARGEST_REAL_VALUE))
        if channels.dtype.kind in "if":
            marks.append(np.isin(channels, _SENTINELS))
        if self.nodata is not None:
            # A bright leaf may reach the no-data value in one band, but not in all.
            is_nodata = channels == self.nodata
            marks.append(is_nodata.all(2, keepdims=True) if self.nodata >= 0 else is_nodata)
        if self.has_alpha and window[..., -1].any():
            marks.append(window[..., -1:] == 0)
        found = [np.broadcast_to(mark, channels.shape) for mark in marks if mark.any()]
        return np.logical_or.reduce(found) if found else None


class StackFrame(NamedTuple):
    """One of the `total` images in a file, with its time from the first in seconds."""

    raster: Raster
    seconds: float = 0.0
    total: int = 1
