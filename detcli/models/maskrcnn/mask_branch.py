"""All that Mask R-CNN adds to Faster R-CNN."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detcli.config.maskrcnn import MaskHeadConfig, MaskIouConfig
from detcli.models.interface import Targets
from detcli.models.maskrcnn.box_head import SampledRois
from detcli.models.maskrcnn.fpn import FeaturePyramid
from detcli.models.maskrcnn.mask_head import MASK_SIZE, POOLED_SIZE, MaskHead, MaskIouHead
from detcli.models.maskrcnn.mask_targets import mask_iou_targets, mask_targets, shares_inside
from detcli.models.maskrcnn.sampling import Purpose, draw, mean_over_images, random_integers
from detcli.models.selection import Detections


class MaskBranch(nn.Module):
    """The mask head and, for mask scoring, the MaskIoU head, with their losses."""

    def __init__(
        self, width: int, class_count: int, config: MaskHeadConfig, scoring: MaskIouConfig
    ) -> None:
        super().__init__()
        self.samples, self.per_class = config.samples, config.per_class
        class_count = class_count if config.per_class else 1
        self.head = MaskHead(width, class_count, config)
        self.iou_head = MaskIouHead(width, class_count, scoring) if scoring.enabled else None

    def losses(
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
        labels = self._outputs_for(targets.labels[images, objects])
        rows = masks.rows[images, objects]
        grids, grid_boxes = masks.grids[rows], masks.boxes[rows]

        pooled = pyramid.pool(boxes, images, POOLED_SIZE)
        logits = self.head(pooled, labels)
        true_masks = mask_targets(grids, grid_boxes, boxes, MASK_SIZE)
        errors = F.binary_cross_entropy_with_logits(logits, true_masks.float(), reduction="none")
        losses = {"mask": mean_over_images(errors.mean((1, 2)), images, image_count)}
        if self.iou_head is not None:
            ious = mask_iou_targets(logits, true_masks, shares_inside(grids, grid_boxes, boxes))
            squares = (self.iou_head(pooled, logits, labels) - ious).square() / 2
            losses["mask_iou"] = mean_over_images(squares, images, image_count, counted=ious > 0)
        return losses

    def detect(self, pyramid: FeaturePyramid, detections: Detections) -> Detections:
        """Add masks (D, 28, 28) and their scores to a batch's detections."""
        found = detections.found
        assert found.scores is not None
        pooled = pyramid.pool(found.boxes, detections.images, POOLED_SIZE)
        labels = self._outputs_for(found.labels)
        logits, mask_scores = self.head(pooled, labels), found.scores
        if self.iou_head is not None:
            mask_scores = mask_scores * self.iou_head(pooled, logits, labels).clamp(0, 1)
        with_masks = replace(found, masks=logits.sigmoid(), mask_scores=mask_scores)
        return detections._replace(found=with_masks)

    def _outputs_for(self, labels: Tensor) -> Tensor:
        """Which of the heads' outputs answers for each label."""
        return labels if self.per_class else torch.zeros_like(labels)
