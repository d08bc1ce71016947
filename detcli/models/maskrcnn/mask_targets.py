"""Targets for the mask heads, made in each region from the object's own polygons or bitmap."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from detcli.ops import resize_and_crop
from detcli.structures.masks import Bitmap, Mask, Polygons
from detcli.structures.ragged import lengths_of, ranges, starts_of


def mask_targets(masks: Sequence[Mask], boxes: NDArray[Any], size: int) -> NDArray[np.bool_]:
    """(R, size, size): each mask within its box (R, 4), sampled at the centres of the cells."""
    targets = np.zeros((len(masks), size, size), np.bool_)
    outlined = {row: mask for row, mask in enumerate(masks) if isinstance(mask, Polygons)}
    if rows := list(outlined):
        targets[rows] = _rasterise(list(outlined.values()), boxes[rows], size)
    for bitmap in {id(mask): mask for mask in masks if isinstance(mask, Bitmap)}.values():
        rows = [row for row, mask in enumerate(masks) if mask is bitmap]
        targets[rows] = _crop(bitmap, boxes[rows], size)
    return targets


def _rasterise(masks: list[Polygons], boxes: NDArray[Any], size: int) -> NDArray[np.bool_]:
    """A cell is inside a ring if an odd number of the ring's edges cross its row to its left."""
    rings = [ring for mask in masks for ring in mask.rings]
    ring_counts, point_counts = lengths_of([mask.rings for mask in masks]), lengths_of(rings)
    ring_of = np.repeat(np.arange(len(rings)), point_counts)
    frames = np.repeat(boxes, ring_counts, axis=0)[ring_of]
    cell = (frames[:, 2:] - frames[:, :2]).clip(min=1e-6) / size
    # In these units the centres of the cells are the whole numbers.
    x, y = ((np.concatenate(rings) - frames[:, :2]) / cell - 0.5).T
    following, bounds = np.arange(1, len(x) + 1), starts_of(point_counts)
    following[bounds[1:] - 1] = bounds[:-1]

    first, end = np.ceil(np.sort([y, y[following]], axis=0)).clip(0, size).astype(np.int64)
    row, edge = ranges(first, end - first), np.repeat(np.arange(len(x)), end - first)
    along = (row - y[edge]) / (y[following] - y)[edge]
    column = np.ceil(x[edge] + along * (x[following] - x)[edge]).clip(0, size).astype(np.int64)
    crossings = np.zeros((len(rings), size, size + 1), np.bool_)
    np.logical_xor.at(crossings, (ring_of[edge], row, column), True)
    inside = np.logical_xor.accumulate(crossings, axis=2)[..., :size]
    return np.logical_or.reduceat(inside, starts_of(ring_counts)[:-1])


def _crop(bitmap: Bitmap, boxes: NDArray[Any], size: int) -> NDArray[np.bool_]:
    """`resize_and_crop` aligns corners, so it is given the centres of the first and last cells.

    The border of zeros lets the mask fade out at its edge, as it would in a whole image.
    """
    padded = torch.from_numpy(np.pad(bitmap.pixels, 1)).float()
    near, far = np.split(boxes[:, [1, 0, 3, 2]] - [bitmap.top - 1, bitmap.left - 1] * 2, 2, axis=1)
    inset = (far - near) / (2 * size)
    corners = (np.hstack([near + inset, far - inset]) - 0.5) / (np.tile(padded.shape, 2) - 1)
    image = torch.zeros(len(boxes), dtype=torch.int64)
    crops = resize_and_crop(padded[None, None], torch.from_numpy(corners), image, size)
    return crops[:, 0].numpy() >= 0.5


def shares_inside(masks: Sequence[Mask], boxes: NDArray[Any], size: int) -> NDArray[np.float64]:
    """(R,): how much of each object's area lies in its box, measured on a grid over the object."""
    whole = np.array([mask.box() for mask in masks]).reshape(-1, 4)
    cells = mask_targets(masks, whole, size)
    sides = (whole[:, 2:] - whole[:, :2]).clip(min=1e-6)
    near, far = ((corner - whole[:, :2]) / sides * size for corner in np.split(boxes, 2, axis=1))
    steps = np.arange(size)
    covered = np.minimum(far[..., None], steps + 1) - np.maximum(near[..., None], steps)
    covered = covered.clip(min=0)
    inside = np.einsum("ryx,ry,rx->r", cells, covered[:, 1], covered[:, 0])
    return inside / cells.sum((1, 2)).clip(min=1)


def mask_iou_targets(logits: Tensor, targets: Tensor, shares: Tensor) -> Tensor:
    """(R,): each predicted mask's IoU with the whole object, of which its region sees a share."""
    predicted = logits > 0
    overlap = (predicted & targets).sum((1, 2))
    whole_area = targets.sum((1, 2)) / shares.clamp(min=1e-10)
    return overlap / (predicted.sum((1, 2)) + whole_area - overlap).clamp(min=1)
