"""All that Mask R-CNN adds to Faster R-CNN."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from detcli.config.maskrcnn import MaskHeadConfig, MaskIouConfig
from detcli.models.interface import Targets
from detcli.models.maskrcnn.box_head import SampledRois
from detcli.models.maskrcnn.fpn import FeaturePyramid
from detcli.models.maskrcnn.mask_head import MASK_SIZE, POOLED_SIZE, MaskHead, MaskIouHead
from detcli.models.maskrcnn.mask_targets import mask_iou_targets, mask_targets, shares_inside
from detcli.models.maskrcnn.mask_windows import boxes_of_masks, cropped, with_margin
from detcli.models.maskrcnn.sampling import Purpose, draw, mean_over_images, random_integers
from detcli.models.maskrcnn.semantic import SemanticMaskHead, semantic_loss
from detcli.models.postprocess import Detections
from detcli.ops.boxes import clip_to


class MaskBranch(nn.Module):
    """The mask head and, for mask scoring, the MaskIoU head, with their losses."""

    def __init__(
        self, width: int, class_count: int, config: MaskHeadConfig, scoring: MaskIouConfig
    ) -> None:
        super().__init__()
        self.samples, self.per_class = config.samples, config.per_class
        self.head = (SemanticMaskHead if config.semantic else MaskHead)(width, class_count, config)
        outputs = class_count if config.per_class else 1
        self.iou_head = MaskIouHead(width, outputs, scoring) if scoring.enabled else None

    def forward(
        self, pyramid: FeaturePyramid, boxes: Tensor, images: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Mask logits (R, 28, 28) over the boxes (R, 4), and the IoUs (R,) expected of them."""
        outputs = labels if self.per_class else torch.zeros_like(labels)
        pooled = pyramid.pool(boxes, images, POOLED_SIZE)
        if isinstance(self.head, SemanticMaskHead):
            detail = pyramid.pool_detail(boxes, images, MASK_SIZE)
            logits = self.head(pooled, outputs, detail, labels)
        else:
            logits = self.head(pooled, outputs)
        return logits, self.iou_head(pooled, logits, outputs) if self.iou_head else None

    def losses(
        self,
        pyramid: FeaturePyramid,
        rois: SampledRois,
        refined: Tensor,
        targets: Targets,
        extents: Tensor,
    ) -> dict[str, Tensor]:
        """`refined` (N, S, 4) has the ROIs as the box head gives them back."""
        if not isinstance(self.head, SemanticMaskHead):
            return self._region_losses(pyramid, rois, targets)
        # This head knows where in its window a cell lies, so it learns on boxes like detected ones.
        windows = with_margin(clip_to(refined, extents[:, None]))
        assert pyramid.detail is not None
        return {
            **self._region_losses(pyramid, rois._replace(boxes=windows), targets),
            "semantic": semantic_loss(self.head.class_maps(pyramid.detail), targets, extents),
        }

    def _region_losses(
        self, pyramid: FeaturePyramid, rois: SampledRois, targets: Targets
    ) -> dict[str, Tensor]:
        """Both losses are over a sample of the positive ROIs whose object has a mask."""
        masks, image_count = targets.masks, len(rois.boxes)
        assert masks is not None
        has_mask = rois.is_positive & (masks.rows.gather(1, rois.objects) >= 0)
        random = random_integers(targets.seeds, Purpose.MASKS, self.samples + 1, has_mask.device)
        drawn = draw(has_mask, random)
        images, picks = torch.nonzero(drawn.is_filled).unbind(1)  # The host waits here.
        slots = drawn.indices[images, picks]
        boxes, objects = rois.boxes[images, slots], rois.objects[images, slots]
        labels, rows = targets.labels[images, objects], masks.rows[images, objects]
        grids, grid_boxes = masks.grids[rows], masks.boxes[rows]

        logits, predicted_ious = self(pyramid, boxes, images, labels)
        true_masks = mask_targets(grids, grid_boxes, boxes, (MASK_SIZE, MASK_SIZE))
        errors = self.head.errors(logits, true_masks.float())
        losses = {"mask": mean_over_images(errors, images, image_count)}
        if predicted_ious is not None:
            ious = mask_iou_targets(logits, true_masks, shares_inside(grids, grid_boxes, boxes))
            squares = (predicted_ious - ious).square() / 2
            losses["mask_iou"] = mean_over_images(squares, images, image_count, counted=ious > 0)
        return losses

    def detect(
        self, pyramid: FeaturePyramid, detections: Detections, extents: Tensor
    ) -> Detections:
        """Add masks (D, 28, 28) and their scores to a batch's detections.

        With the semantic head, each box becomes that of its mask, within the extents (N, 2).
        """
        found, images = detections.found, detections.images
        assert found.scores is not None
        boxes, mask_scores = found.boxes, found.scores
        if isinstance(self.head, SemanticMaskHead):
            windows = with_margin(boxes)
            logits, ious = self(pyramid, windows, images, found.labels)
            mask_scores = mask_scores * _certainty(logits)
            boxes = clip_to(boxes_of_masks(logits, windows, if_empty=boxes), extents[images])
            logits = cropped(logits, windows, boxes)
        else:
            logits, ious = self(pyramid, boxes, images, found.labels)
        if ious is not None:
            mask_scores = mask_scores * ious.clamp(0, 1)
        with_masks = replace(found, boxes=boxes, masks=logits.sigmoid(), mask_scores=mask_scores)
        return detections._replace(found=with_masks)


def _certainty(logits: Tensor) -> Tensor:
    """(R,): the squared mean probability inside each mask (R, M, M). A blurred mask fits badly."""
    is_inside = (logits > 0).to(logits.dtype)
    mean = (logits.sigmoid() * is_inside).sum((1, 2)) / is_inside.sum((1, 2)).clamp(min=1)
    return mean.square()
