"""The mask branch with the semantic head, whose masks may outgrow their boxes.

A mask that is drawn inside a box ends flat wherever the box is too small. So it is drawn in a
window, which is the box with a margin, and the box is then fitted to the mask.
"""

from dataclasses import replace

import torch
from torch import Tensor

from detcli.models.interface import Targets
from detcli.models.maskrcnn.box_head import SampledRois
from detcli.models.maskrcnn.fpn import FeaturePyramid
from detcli.models.maskrcnn.mask_branch import MaskBranch, with_masks
from detcli.models.maskrcnn.mask_head import MASK_SIZE, POOLED_SIZE
from detcli.models.maskrcnn.mask_targets import cell_centres
from detcli.models.maskrcnn.semantic_head import SemanticMaskHead, semantic_loss
from detcli.models.postprocess import Detections
from detcli.ops.boxes import clip_to

# A window reaches this share of its box's side past each edge.
_MARGIN = 0.2


class SemanticMaskBranch(MaskBranch):
    """Predicts each mask over a window around its box, and then fits the box to the mask."""

    head: SemanticMaskHead
    head_type = SemanticMaskHead
    needs_detail_map = moves_boxes = True

    def class_layers(self) -> list[str]:
        return [*super().class_layers(), "head.classes"]

    def forward(
        self, pyramid: FeaturePyramid, boxes: Tensor, images: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        pooled = pyramid.pool(boxes, images, POOLED_SIZE)
        logits = self.head(pooled, pyramid.pool_detail(boxes, images, MASK_SIZE), labels)
        return logits, self.iou_head(pooled, logits, labels) if self.iou_head else None

    def losses(
        self, pyramid: FeaturePyramid, rois: SampledRois, targets: Targets, extents: Tensor
    ) -> dict[str, Tensor]:
        assert rois.refined is not None and pyramid.detail is not None
        # This head knows where in its window a cell lies, so it learns on boxes like detected ones.
        windows = with_margin(clip_to(rois.refined, extents[:, None]))
        losses = super().losses(pyramid, rois._replace(boxes=windows), targets, extents)
        losses["semantic"] = semantic_loss(self.head.class_maps(pyramid.detail), targets, extents)
        return losses

    def detect(
        self, pyramid: FeaturePyramid, detections: Detections, extents: Tensor
    ) -> Detections:
        found, images = detections.instances, detections.images
        windows = with_margin(found.boxes)
        logits, ious = self(pyramid, windows, images, found.labels)
        boxes = clip_to(masks_to_boxes(logits, windows, if_empty=found.boxes), extents[images])
        fitted = detections._replace(instances=replace(found, boxes=boxes))
        return with_masks(fitted, crop_masks(logits, windows, boxes), ious, _certainty(logits))


def _certainty(logits: Tensor) -> Tensor:
    """(R,): the squared mean probability inside each mask (R, M, M). A blurred mask fits badly."""
    is_inside = (logits > 0).to(logits.dtype)
    mean = (logits.sigmoid() * is_inside).sum((1, 2)) / is_inside.sum((1, 2)).clamp(min=1)
    return mean.square()


def with_margin(boxes: Tensor) -> Tensor:
    """The windows (..., 4) of boxes (..., 4). They may reach outside the image."""
    near, far = boxes[..., :2], boxes[..., 2:]
    margins = _MARGIN * (far - near)
    return torch.cat([near - margins, far + margins], -1)


def masks_to_boxes(logits: Tensor, windows: Tensor, if_empty: Tensor) -> Tensor:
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


def crop_masks(logits: Tensor, windows: Tensor, boxes: Tensor) -> Tensor:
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
