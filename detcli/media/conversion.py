"""From an image's own values to the bytes that a model or a person is shown."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli.config.model import InputConfig
from detcli.errors import FileError
from detcli.media.channels import chosen_channels, composite, shown_channels
from detcli.media.raster import Pixels, Raster
from detcli.media.stretch import Floats, Levels, black_and_white, without_hot_pixels

_BLOCK = 2048  # A large image is worked on in squares of this side, to bound the memory.
# What is transparent becomes white, unless what shows is on average lighter than this.
_LIGHT = 192


class Conversion:
    """Turns any window of one raster into bytes, all on one scale.

    `input` is a model's. With None, the result is an RGB picture for people.
    """

    def __init__(self, raster: Raster, input: InputConfig | None, name: Path | str) -> None:
        count, is_colour = raster.channel_count, raster.is_colour
        self._raster, self._input, self._name = raster, input or InputConfig(), name
        if input:
            self._channels = chosen_channels(count, is_colour, input, name)
        else:
            self._channels = shown_channels(count, is_colour)
        self._backdrop = self._choose_backdrop() if raster.has_alpha else None
        if raster.is_deep:
            self._black, self._ground, self._white = self._choose_range()

    def __call__(self, window: NDArray[Any]) -> Pixels:
        """Convert (h, w, C) of the raster's values."""
        if self._raster.is_deep:
            pixels = self._stretched(window)
        else:
            pixels = self._picked(window)
            pixels = 255 - pixels if self._raster.white_is_zero else pixels
        if self._backdrop is not None:
            opacity = _opacity(window)
            pixels = (pixels * opacity + self._backdrop * (1 - opacity)).round().astype(np.uint8)
        return np.ascontiguousarray(composite(pixels) if self._input.takes_pictures else pixels)

    def levels(self, without_specks: bool) -> list[Levels]:
        """Measure each channel. Those of a colour picture are measured as one, to keep its hues."""
        count = len(self._channels)
        is_joint = self._input.takes_pictures and count == 3
        groups = [slice(None)] if is_joint else [slice(i, i + 1) for i in range(count)]
        blocks = map(self._floats, self._blocks())
        by_block = [[Levels.measure(b[..., own], without_specks) for own in groups] for b in blocks]
        return [Levels.join(list(filter(None, own))) for own in zip(*by_block, strict=True)]

    def _choose_range(self) -> Floats:
        """(3, G): the black, the ground and the white of each group of channels."""
        if self._input.value_range:
            black, white = self._input.value_range
            return np.array([[black], [black], [white]], np.float32)
        # A model with no `usual_ranges` has not learnt from images whose specks were cut off.
        usual = self._input.usual_ranges
        levels = self.levels(without_specks=usual is not None)
        if usual and self._input.takes_pictures:
            usual = usual[:1] * len(levels)
        elif usual and len(usual) != len(levels):
            cause = "does not fit model.input.usual_ranges, which needs a row for each channel."
            raise FileError(self._name, f"{cause} Set that to null.")
        blacks, whites = zip(*black_and_white(levels, usual), strict=True)
        return np.array([blacks, [own.ground for own in levels], whites], np.float32)

    def _choose_backdrop(self) -> int | None:
        """The grey behind what is transparent, or None if the opacity is to be ignored."""
        shown, light, is_opaque = 0.0, 0.0, True
        for block in self._blocks():
            opacity = _opacity(block)
            is_opaque &= bool(opacity.min() == 1)
            shown += float(opacity.sum())
            if not (self._raster.is_deep or is_opaque):
                light += float((self._picked(block) * opacity).sum()) / len(self._channels)
        # Some programs write an opacity of 0 all over, and mean nothing by it.
        if is_opaque or not shown:
            return None
        return 0 if light / shown > _LIGHT else 255

    def _blocks(self) -> Iterator[NDArray[Any]]:
        return (self._raster.values[window] for window in blocks_of(self._raster.size, _BLOCK))

    def _picked(self, window: NDArray[Any]) -> NDArray[Any]:
        is_all = self._channels == list(range(window.shape[2]))
        return window if is_all else window[..., self._channels]

    def _floats(self, window: NDArray[Any]) -> Floats:
        """The chosen channels, with brighter as more, and with NaN for no data."""
        with np.errstate(over="ignore"):  # Such values are no data.
            values = self._picked(window).astype(np.float32)
        if self._raster.white_is_zero:
            values = _full_scale(window.dtype) - values
        if (missing := self._raster.missing(window)) is not None:
            values[missing[..., self._channels]] = np.nan
        return values

    def _stretched(self, window: NDArray[Any]) -> Pixels:
        pixels = np.empty((*window.shape[:2], len(self._channels)), np.uint8)
        spans = self._white - self._black
        gains = np.divide(255, spans, out=np.zeros_like(spans), where=spans > 0)
        for block in blocks_of(window.shape[:2], _BLOCK):
            values = self._floats(window[block])
            # As ground, a gap in the data has no edge that could be taken for an object's.
            values = np.where(np.isnan(values), self._ground, values)
            if not self._input.value_range:
                values = without_hot_pixels(values, self._black, self._white)
            pixels[block] = ((values - self._black) * gains).clip(0, 255).round()
        return pixels


def to_pixels(raster: Raster, input: InputConfig | None = None, name: Path = Path()) -> Pixels:
    """Convert a whole image for a model, or with no `input` for people. Errors call it `name`."""
    return Conversion(raster, input, name)(raster.array)


def blocks_of(size: tuple[int, ...], side: int) -> Iterator[tuple[slice, slice]]:
    """The rows and columns of the squares that cover an image of this height and width."""
    for top, left in product(range(0, size[0], side), range(0, size[1], side)):
        yield slice(top, top + side), slice(left, left + side)


def _full_scale(dtype: np.dtype[Any]) -> int:
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def _opacity(window: NDArray[Any]) -> Floats:
    """(h, w, 1) from 0 to 1. Maps of any depth often have 255 for opaque."""
    alpha = np.nan_to_num(window[..., -1:].astype(np.float32))
    full = 255 if 1 < alpha.max(initial=0) <= 255 else _full_scale(window.dtype)
    return (alpha / full).clip(0, 1)
