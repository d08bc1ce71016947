"""Targets for the mask heads, cut on the device from the grids that the loader made."""

import torch
from torch import Tensor

from detcli.ops import grid_sample

_FULL = 255  # A grid's value for a cell that is all object.
_THINNEST = 1e-6  # It keeps a mask with no width from dividing by zero.


def mask_targets(grids: Tensor, grid_boxes: Tensor, rois: Tensor, size: tuple[int, int]) -> Tensor:
    """(R, H, W) of booleans: each object's mask in its ROI, at the centres of H x W cells.

    `grids` is (R, G, G) of uint8, and covers `grid_boxes` (R, 4). `rois` is (R, 4).
    """
    x, y = cell_centres(rois, grid_boxes, size)
    points = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), -1)
    # `grid_sample` counts from -1 to 1, and gives 0 outside the grid.
    return grid_sample(grids[:, None].float(), 2 * points - 1)[:, 0] >= _FULL / 2


def shares_inside(grids: Tensor, grid_boxes: Tensor, rois: Tensor) -> Tensor:
    """(R,): how much of each object's area lies in its ROI. The arguments are as above."""
    side = grids.shape[-1]
    near, far = (side * corner[..., None] for corner in _relative_corners(rois, grid_boxes))
    edges = torch.arange(side, device=rois.device)
    covered_x, covered_y = (far.minimum(edges + 1) - near.maximum(edges)).clamp(min=0).unbind(1)
    cells = grids.float()
    inside = ((cells * covered_x[:, None]).sum(2) * covered_y).sum(1)
    return inside / cells.sum((1, 2)).clamp(min=1)


def mask_iou_targets(logits: Tensor, targets: Tensor, shares: Tensor) -> Tensor:
    """(R,): each predicted mask's IoU with the whole object, of which its ROI sees a share."""
    predicted = logits > 0
    overlap = (predicted & targets).sum((1, 2))
    whole_area = targets.sum((1, 2)) / shares.clamp(min=1e-10)
    return overlap / (predicted.sum((1, 2)) + whole_area - overlap).clamp(min=1)


def cell_centres(rois: Tensor, grid_boxes: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """The x (R, W) and y (R, H) of each ROI's H x W cells, as fractions of its grid."""
    near, far = _relative_corners(rois, grid_boxes)
    down, across = ((torch.arange(side, device=rois.device) + 0.5) / side for side in size)
    sides = far - near
    return near[:, :1] + sides[:, :1] * across, near[:, 1:] + sides[:, 1:] * down


def _relative_corners(rois: Tensor, grid_boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The ROIs' near and far corners, each (R, 2), as fractions of their grids."""
    origin = grid_boxes[:, :2]
    sides = (grid_boxes[:, 2:] - origin).clamp(min=_THINNEST)
    return (rois[:, :2] - origin) / sides, (rois[:, 2:] - origin) / sides
