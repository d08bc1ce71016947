"""Training masks in one form: each is rasterised to a small grid over its own box.

The loader does this, so that a model can cut all of a batch's mask targets in one op on its device.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from detcli.structures.masks import Bitmap, Mask, Polygons
from detcli.structures.ragged import lengths_of, ranges, starts_of

# Four times the side of a mask target, so that an outline is off by an eighth of a cell at most.
GRID_SIDE = 112


class MaskGrids(NamedTuple):
    """The masks of n objects. One that has none gets an empty grid."""

    grids: NDArray[np.uint8]  # (n, GRID_SIDE, GRID_SIDE): 0 is background, and 255 is object
    boxes: NDArray[np.float64]  # (n, 4): what each grid covers
    has_mask: NDArray[np.bool_]  # (n,)


def mask_grids(masks: Sequence[Mask | None]) -> MaskGrids:
    grids = np.zeros((len(masks), GRID_SIDE, GRID_SIDE), np.uint8)
    boxes = np.array([mask.box() if mask else np.zeros(4) for mask in masks]).reshape(-1, 4)
    outlined = {row: mask for row, mask in enumerate(masks) if isinstance(mask, Polygons)}
    if rows := list(outlined):
        grids[rows] = _rasterise(list(outlined.values()), boxes[rows])
    for row, mask in enumerate(masks):
        if isinstance(mask, Bitmap) and mask.pixels.size:
            grids[row] = cv2.resize(mask.pixels * np.uint8(255), (GRID_SIDE, GRID_SIDE))
    return MaskGrids(grids, boxes, np.array([mask is not None for mask in masks], np.bool_))


def _rasterise(masks: list[Polygons], boxes: NDArray[np.float64]) -> NDArray[np.uint8]:
    """A scanline fill of all rings at once. Along a row, each edge turns the fill on or off."""
    rings = [ring for mask in masks for ring in mask.rings]
    ring_counts, point_counts = lengths_of([mask.rings for mask in masks]), lengths_of(rings)
    ring_of_point = np.repeat(np.arange(len(rings)), point_counts)
    point_boxes = np.repeat(boxes, ring_counts, axis=0)[ring_of_point]
    cell_size = (point_boxes[:, 2:] - point_boxes[:, :2]).clip(min=1e-6) / GRID_SIDE
    # In these units the centres of the cells are the whole numbers.
    x, y = ((np.concatenate(rings) - point_boxes[:, :2]) / cell_size - 0.5).T

    # Edge i runs from point i to the following one, and a ring's last edge back to its first point.
    following, ring_starts = np.arange(1, len(x) + 1), starts_of(point_counts)
    following[ring_starts[1:] - 1] = ring_starts[:-1]
    top, bottom = np.ceil(np.sort([y, y[following]], axis=0)).clip(0, GRID_SIDE).astype(np.int64)
    # There is one crossing for each row that an edge passes.
    row, edge = ranges(top, bottom - top), np.repeat(np.arange(len(x)), bottom - top)
    along = (row - y[edge]) / (y[following] - y)[edge]
    column = np.ceil(x[edge] + along * (x[following] - x)[edge]).clip(0, GRID_SIDE).astype(np.int64)

    crossings = np.sort((ring_of_point[edge] * GRID_SIDE + row) * GRID_SIDE + column)
    runs = np.diff(crossings, prepend=0, append=len(rings) * GRID_SIDE**2)
    off_and_on = np.resize(np.array([0, 255], np.uint8), len(runs))
    filled = np.repeat(off_and_on, runs).reshape(-1, GRID_SIDE, GRID_SIDE)
    if len(rings) == len(masks):
        return filled
    return np.stack([own.max(0) for own in np.split(filled, starts_of(ring_counts)[1:-1])])
