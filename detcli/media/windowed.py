"""The pixels of a map or a slide that is too large to hold, made a window at a time."""

import math
from functools import cached_property, partial

import cv2
import numpy as np

from detcli.media.channels import by_four_channels
from detcli.media.conversion import Conversion, blocks_of
from detcli.media.raster import Pixels, Raster

_OVERVIEW_SIDE, _BLOCK = 4096, 2048


class WindowedPixels:
    """Stands in for `Pixels`: it has a shape, and slicing it by rows and columns gives an array."""

    nbytes = 0  # What it holds does not grow with the image.

    def __init__(self, raster: Raster, conversion: Conversion) -> None:
        self._values, self._conversion = raster.values, conversion
        self.shape = (*raster.size, self[:1, :1].shape[2])
        self.overview_factor = math.ceil(max(raster.size) / _OVERVIEW_SIDE)

    def __getitem__(self, window: tuple[slice, slice]) -> Pixels:
        return self._conversion(self._values[window])

    @cached_property
    def overview(self) -> Pixels:
        """All of it, with each side shrunk by `overview_factor`."""
        return self._reduced(0, 0, self.shape[:2], self.overview_factor)

    def square(self, left: int, top: int, side: int, least_side: int) -> tuple[Pixels, int]:
        """Cut a square, as far as the image reaches, shrunk to no less than `least_side`.

        Also gives the side that the whole square then has.
        """
        factor = max(side // least_side, 1)
        if factor >= self.overview_factor > 1:
            left, top, side = (round(n / self.overview_factor) for n in (left, top, side))
            return self.overview[top : top + side, left : left + side], side
        size = min(side, self.shape[0] - top), min(side, self.shape[1] - left)
        return self._reduced(left, top, size, factor), math.ceil(side / factor)

    def _reduced(self, left: int, top: int, size: tuple[int, int], factor: int) -> Pixels:
        """The window of this height and width, with each square of `factor` pixels as one."""
        height, width = (math.ceil(side / factor) for side in size)
        pixels = np.empty((height, width, self.shape[2]), np.uint8)
        for rows, columns in blocks_of((height, width), math.ceil(_BLOCK / factor)):
            block = self[
                top + rows.start * factor : top + min(rows.stop * factor, size[0]),
                left + columns.start * factor : left + min(columns.stop * factor, size[1]),
            ]
            target = pixels[rows, columns]
            shrink = partial(cv2.resize, dsize=target.shape[1::-1], interpolation=cv2.INTER_AREA)
            target[:] = by_four_channels(shrink, block)
        return pixels


AnyPixels = Pixels | WindowedPixels
