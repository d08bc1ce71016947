"""An object's mask, in forms whose size follows the object and not the image."""

from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from detcli.structures import rle
from detcli.structures.affine import for_opencv, translation
from detcli.structures.rle import Rle


@dataclass(frozen=True)
class Polygons:
    """The union of rings, each (K, 2) of x and y in continuous pixels."""

    rings: list[NDArray[np.float64]]

    def transformed(self, matrix: NDArray[Any]) -> "Polygons":
        """The mask under a (3, 3) affine matrix."""
        return Polygons([ring @ matrix[:2, :2].T + matrix[:2, 2] for ring in self.rings])

    def box(self) -> NDArray[np.float64]:
        points = np.concatenate(self.rings)
        return np.concatenate([points.min(0), points.max(0)])

    def to_rle(self, height: int, width: int) -> Rle:
        return rle.from_rings(self.rings, height, width)


@dataclass(frozen=True, eq=False)
class Bitmap:
    """The (h, w) pixels of the object's own box, whose corner is at `left`, `top` in the image."""

    pixels: NDArray[np.bool_]
    left: int = 0
    top: int = 0

    def __eq__(self, other: object) -> bool:
        same_place = isinstance(other, Bitmap) and (self.left, self.top) == (other.left, other.top)
        return same_place and np.array_equal(self.pixels, other.pixels)  # type: ignore[attr-defined]

    @classmethod
    def from_rle(cls, mask: Rle) -> Self:
        (runs,) = rle.decode_runs([mask])
        return cls.from_runs(runs, height=mask["size"][0])

    @classmethod
    def from_runs(cls, runs: NDArray[np.int64], height: int) -> Self:
        """Decode the run lengths of an RLE, for an image of that height."""
        edges = runs.cumsum()
        spans = edges[: len(edges) // 2 * 2].reshape(-1, 2)
        spans = spans[spans[:, 1] > spans[:, 0]]
        if not len(spans):
            return cls(np.zeros((0, 0), np.bool_))
        first_x, first_y = np.divmod(spans[:, 0], height)
        last_x, last_y = np.divmod(spans[:, 1] - 1, height)
        wraps = (first_x != last_x).any()
        top, bottom = (0, height) if wraps else (int(first_y.min()), int(last_y.max()) + 1)
        left, rows, columns = int(first_x[0]), bottom - top, int(last_x[-1] - first_x[0]) + 1
        # The runs again, within the object's own box.
        starts = (first_x - left) * rows + first_y - top
        ends = (last_x - left) * rows + last_y - top + 1
        runs = np.diff(np.column_stack([starts, ends]).ravel(), prepend=0, append=rows * columns)
        by_column = np.repeat((np.arange(len(runs)) % 2).astype(np.uint8), runs)
        pixels = np.asarray(cv2.transpose(by_column.reshape(columns, rows)))
        return cls(pixels.view(np.bool_), left, top)

    def transformed(self, matrix: NDArray[Any]) -> "Bitmap":
        """The mask under a (3, 3) affine matrix."""
        if not self.pixels.size:
            return self
        rows, columns = self.pixels.shape
        matrix = matrix @ translation(self.left, self.top)
        corners = matrix[:2] @ np.array([[0, columns, 0, columns], [0, 0, rows, rows], [1] * 4])
        left, top = np.floor(corners.min(1)).astype(int).tolist()
        right, bottom = np.ceil(corners.max(1)).astype(int).tolist()
        coverage = cv2.warpAffine(
            self.pixels.astype(np.uint8) * np.uint8(255),
            for_opencv(translation(-left, -top) @ matrix),
            (max(right - left, 1), max(bottom - top, 1)),
        )
        return Bitmap(coverage >= 128, left, top).trimmed()

    def outlines(self) -> list[NDArray[np.float64]]:
        """Rings along the pixels' edges, around each piece and each hole."""
        # OpenCV traces through the centres of pixels. At twice the size, each is nearest a corner.
        doubled = np.pad(self.pixels.repeat(2, 0).repeat(2, 1), 1).view(np.uint8)
        traces, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        rings = [trace[:, 0] // 2 + np.array([self.left, self.top], np.float64) for trace in traces]
        return [ring[(ring != np.roll(ring, 1, 0)).any(1)] for ring in rings]

    def trimmed(self) -> "Bitmap":
        """The mask without its empty margins."""
        if not self.pixels.any():
            return Bitmap(np.zeros((0, 0), np.bool_))
        x, y, width, height = cv2.boundingRect(self.pixels.astype(np.uint8))
        return Bitmap(self.pixels[y : y + height, x : x + width], self.left + x, self.top + y)

    def clipped(self, bottom: int, right: int, top: int = 0, left: int = 0) -> "Bitmap":
        """The part that lies inside a window."""
        rows = slice(max(top - self.top, 0), max(bottom - self.top, 0))
        columns = slice(max(left - self.left, 0), max(right - self.left, 0))
        return Bitmap(self.pixels[rows, columns], max(self.left, left), max(self.top, top))

    def box(self) -> NDArray[np.float64]:
        rows, columns = self.pixels.shape
        return np.array([self.left, self.top, self.left + columns, self.top + rows], np.float64)

    def to_rle(self, height: int, width: int) -> Rle:
        inside = self.clipped(height, width)
        x, y = np.nonzero(np.diff(inside.pixels.T, axis=1, prepend=False, append=False))
        edges, repeats = np.unique((x + inside.left) * height + y + inside.top, return_counts=True)
        # A run that ends one column and starts the next has the same edge twice, and is one run.
        edges = edges[(repeats == 1) & (edges < height * width)]
        return rle.from_runs(np.diff(edges, prepend=0, append=height * width), height, width)


Mask = Polygons | Bitmap
