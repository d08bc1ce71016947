"""Which slots of the grid answer for which objects."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from detcli.config.yolov2 import RegionLossConfig


class Matches(NamedTuple):
    """M pairs of a slot and an object. No slot appears twice."""

    slots: tuple[Tensor, Tensor, Tensor, Tensor]  # each (M,): image, anchor, row, column
    objects: Tensor  # (M,) indices
    labels: Tensor  # (M,)
    boxes: Tensor  # (M, 4) in cells
    anchors: Tensor  # (M, 2) in cells


def shape_iou(sizes: Tensor, anchors: Tensor) -> Tensor:
    """(T, A): the IoU of sizes (T, 2) and anchors (A, 2) about a common centre."""
    overlap = torch.minimum(sizes[:, None], anchors).prod(-1)
    return overlap / (sizes.prod(-1)[:, None] + anchors.prod(-1) - overlap)


def build_targets(
    boxes: Tensor,
    labels: Tensor,
    images: Tensor,
    anchors: Tensor,
    grid: tuple[int, int],
    config: RegionLossConfig,
    neighbours: bool,
) -> Matches:
    """Match a batch's T objects: boxes (T, 4) in cells, labels (T,) and their images (T,).

    `grid` is rows, columns. A slot that several objects claim goes to one whose centre is in its
    cell; among those, to the one that its anchor fits best; and then to the first.
    """
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    fit = shape_iou(sizes, anchors)
    chosen = F.one_hot(fit.argmax(1), len(anchors)).bool()
    if config.match == "ratio":
        ratios = sizes[:, None] / anchors
        within = torch.maximum(ratios, 1 / ratios).amax(-1) < config.match_ratio
        chosen = torch.where(within.any(1, keepdim=True), within, chosen)

    limits = torch.tensor(grid[::-1], device=boxes.device)
    home = torch.minimum(centres.floor().long().clamp(min=0), limits - 1)
    cells = home[:, None]
    if neighbours and config.match == "ratio":
        towards = torch.where(centres - home < 0.5, -1, 1)
        cells = torch.cat([cells, cells + torch.diag_embed(towards)], 1)
    on_grid = ((cells >= 0) & (cells < limits)).all(-1)

    objects, anchor, cell = torch.nonzero(chosen[:, :, None] & on_grid[:, None]).unbind(1)
    column, row = cells[objects, cell].unbind(1)
    slot_ids = ((images[objects] * len(anchors) + anchor) * grid[0] + row) * grid[1] + column
    won = _best_per_id(slot_ids, claim=fit[objects, anchor] + 2 * (cell == 0))
    objects, anchor = objects[won], anchor[won]
    slots = (images[objects], anchor, row[won], column[won])
    return Matches(slots, objects, labels[objects], boxes[objects], anchors[anchor])


def _best_per_id(ids: Tensor, claim: Tensor) -> Tensor:
    """For each id, the index of its strongest claim. Stable sorts make that the same everywhere."""
    order = claim.argsort(descending=True, stable=True)
    order = order[ids[order].argsort(stable=True)]
    return order[ids[order].diff(prepend=ids.new_full((1,), -1)) != 0]
