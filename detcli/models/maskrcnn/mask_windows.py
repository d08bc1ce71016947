"""Masks that may outgrow their boxes.

A mask that is drawn inside a box ends flat wherever the box is too small. So it is drawn in a
window, which is the box with a margin, and the box is then fitted to the mask.
"""

import torch
from torch import Tensor

from detcli.models.maskrcnn.mask_targets import cell_centres

# A window reaches this share of its box's side past each edge.
_MARGIN = 0.2


def with_margin(boxes: Tensor) -> Tensor:
    """The windows (..., 4) of boxes (..., 4). They may reach outside the image."""
    near, far = boxes[..., :2], boxes[..., 2:]
    margins = _MARGIN * (far - near)
    return torch.cat([near - margins, far + margins], -1)


def boxes_of_masks(logits: Tensor, windows: Tensor, if_empty: Tensor) -> Tensor:
    """(R, 4): the box around each mask (R, M, M), which covers its window (R, 4)."""
    profiles = torch.stack([logits.amax(1), logits.amax(2)], 1)  # along x, and along y
    near, far = windows[:, :2], windows[:, 2:]
    cell_sizes = (far - near) / logits.shape[2]
    near_gaps, far_gaps = _leading_gaps(profiles), _leading_gaps(profiles.flip(2))
    boxes = torch.cat([near + near_gaps * cell_sizes, far - far_gaps * cell_sizes], 1)
    return boxes.where(profiles[:, 0].amax(1, keepdim=True) > 0, if_empty)


def _leading_gaps(profiles: Tensor) -> Tensor:
    """(R, 2): after how many cells each row of logits (R, 2, M) first rises above zero.

    The crossing is interpolated between two cells' centres, since a whole cell is too coarse.
    """
    first = (profiles > 0).to(profiles.dtype).argmax(2, keepdim=True)
    inside, outside = profiles.gather(2, first), profiles.gather(2, (first - 1).clamp(min=0))
    crossing = first + 0.5 - inside / (inside - outside).clamp(min=1e-6)
    return crossing.where(first > 0, 0)[..., 0]


def cropped(logits: Tensor, windows: Tensor, boxes: Tensor) -> Tensor:
    """(R, M, M): masks over their windows (R, 4), resampled bilinearly over their boxes (R, 4).

    It is two matrix products, which every ONNX runtime has, and not a `grid_sample`.
    """
    side = logits.shape[2]
    cells = torch.arange(side, device=logits.device)

    def weights(fractions: Tensor) -> Tensor:
        """(R, M, M): how much each new cell takes of each old one."""
        positions = (fractions * side - 0.5).clamp(0, side - 1)
        return (1 - (positions[..., None] - cells).abs()).clamp(min=0)

    x, y = cell_centres(boxes, windows, (side, side))
    return (weights(y) @ logits @ weights(x).mT).float()
