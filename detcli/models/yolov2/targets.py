"""Target assignment: matching objects to the slots of the grid, each an anchor in a cell."""

from typing import NamedTuple

import torch
from torch import Tensor

from detcli.config.yolov2 import RegionLossConfig
from detcli.ops.arguments import upload


class Matches(NamedTuple):
    """P pairs of a slot and an object. No slot appears twice."""

    images: Tensor  # (P,), and likewise the next three: where the slot is
    anchors: Tensor
    rows: Tensor
    columns: Tensor
    objects: Tensor  # (P,): the object's index within its image

    @property
    def slots(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """An index into any (N, A, H, W, ...) tensor."""
        return self.images, self.anchors, self.rows, self.columns


def shape_iou(sizes: Tensor, anchors: Tensor) -> Tensor:
    """(T, A): the IoU of sizes (T, 2) and anchors (A, 2) about a common centre."""
    overlap = torch.minimum(sizes[:, None], anchors).prod(-1)
    return overlap / (sizes.prod(-1)[:, None] + anchors.prod(-1) - overlap)


def build_targets(
    boxes: Tensor,
    is_object: Tensor,
    anchors: Tensor,
    grid: tuple[int, int],
    config: RegionLossConfig,
    neighbours: bool,
) -> Matches:
    """Match a batch's objects to slots. `boxes` is (N, M, 4) in cells, and `is_object` (N, M).

    `grid` is rows, columns. A slot that several objects claim goes to one whose centre is in its
    cell; among those, to the one that its anchor fits best; and then to the first.
    """
    rows, columns = grid
    per_image, boxes = boxes.shape[1], boxes.flatten(0, 1)
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    fit = shape_iou(sizes, anchors)
    is_chosen = fit.argmax(1, keepdim=True) == torch.arange(len(anchors), device=boxes.device)
    if config.match == "ratio":
        ratios = sizes[:, None] / anchors
        within = torch.maximum(ratios, 1 / ratios).amax(-1) < config.match_ratio
        is_chosen = torch.where(within.any(1, keepdim=True), within, is_chosen)
    is_chosen = is_chosen & is_object.reshape(-1, 1)

    # An object's cells are its home, where its centre is, and then perhaps the two nearest others.
    limits = upload(torch.tensor([columns, rows]), boxes.device)
    home = torch.minimum(centres.floor().long().clamp(min=0), limits - 1)
    cells = home[:, None]
    if neighbours and config.match == "ratio":
        towards = torch.where(centres - home < 0.5, -1, 1)
        cells = torch.cat([cells, cells + torch.diag_embed(towards)], 1)
    on_grid = ((cells >= 0) & (cells < limits)).all(-1)

    objects, anchor, cell = torch.nonzero(is_chosen[:, :, None] & on_grid[:, None]).unbind(1)
    image, (column, row) = objects // per_image, cells[objects, cell].unbind(1)
    slot_ids = ((image * len(anchors) + anchor) * rows + row) * columns + column
    at_home = cell == 0  # A fit is at most 1, so a bonus of 2 outranks any.
    won = _best_per_id(slot_ids, claim=fit[objects, anchor] + 2 * at_home)
    return Matches(image[won], anchor[won], row[won], column[won], objects[won] % per_image)


def _best_per_id(ids: Tensor, claim: Tensor) -> Tensor:
    """For each id, the index of its strongest claim. Stable sorts make that the same everywhere."""
    order = claim.argsort(descending=True, stable=True)
    order = order[ids[order].argsort(stable=True)]
    return order[ids[order].diff(prepend=ids.new_full((1,), -1)) != 0]
