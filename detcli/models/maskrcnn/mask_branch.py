"""All that Mask R-CNN adds to Faster R-CNN."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detcli.config.maskrcnn import MaskHeadConfig, MaskIouConfig
from detcli.models.interface import Target
from detcli.models.maskrcnn.box_head import SampledRois
from detcli.models.maskrcnn.fpn import FeaturePyramid
from detcli.models.maskrcnn.mask_head import MASK_SIZE, POOLED_SIZE, MaskHead, MaskIouHead
from detcli.models.maskrcnn.mask_targets import mask_iou_targets, mask_targets, shares_inside
from detcli.models.maskrcnn.sampling import mean_over_images
from detcli.structures.instances import Instances
from detcli.structures.masks import Mask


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
        self, pyramid: FeaturePyramid, rois: Sequence[SampledRois], targets: Sequence[Target]
    ) -> dict[str, Tensor]:
        """Both losses are over the positive ROIs whose object has a mask."""
        chosen = [self._with_masks(own, target) for own, target in zip(rois, targets, strict=True)]
        boxes, counts = [own.boxes for own, _ in chosen], [len(own) for own, _ in chosen]
        labels = self._outputs_for(torch.cat([own.labels for own, _ in chosen]))
        masks = [mask for _, own in chosen for mask in own]
        frames = torch.cat(boxes).cpu().double().numpy()

        pooled = pyramid.pool(boxes, POOLED_SIZE)
        logits = self.head(pooled, labels)
        wanted = torch.from_numpy(mask_targets(masks, frames, MASK_SIZE)).to(logits.device)
        errors = F.binary_cross_entropy_with_logits(logits, wanted.float(), reduction="none")
        losses = {"mask": mean_over_images(errors.mean((1, 2)), counts)}
        if self.iou_head is not None:
            shares = torch.from_numpy(shares_inside(masks, frames, MASK_SIZE)).to(logits)
            ious = mask_iou_targets(logits, wanted, shares)
            squares = (self.iou_head(pooled, logits, labels) - ious).square() / 2
            overlapping = [int(own.count_nonzero()) for own in ious.cpu().split(counts)]
            losses["mask_iou"] = mean_over_images(squares[ious > 0], overlapping)
        return losses

    def _outputs_for(self, labels: Tensor) -> Tensor:
        """Which of the heads' outputs answers for each label."""
        return labels if self.per_class else torch.zeros_like(labels)

    def _with_masks(
        self, rois: SampledRois, target: Target
    ) -> tuple[Instances[Tensor], list[Mask]]:
        """The positive regions whose object has a mask, and those masks."""
        objects = rois.objects.tolist() if target.masks else []
        masked = [(row, mask) for row, index in enumerate(objects) if (mask := target.masks[index])]
        rows = [row for row, _ in masked[: self.samples]]
        positives = Instances(rois.boxes[rows], target.objects.labels[rois.objects[rows]])
        return positives, [mask for _, mask in masked[: self.samples]]

    def detect(self, pyramid: FeaturePyramid, found: Instances[Tensor]) -> Instances[Tensor]:
        """Add masks (D, 28, 28) and their scores to the detections of a pyramid of one image."""
        assert found.scores is not None
        pooled = pyramid.pool([found.boxes], POOLED_SIZE)
        labels = self._outputs_for(found.labels)
        logits, mask_scores = self.head(pooled, labels), found.scores
        if self.iou_head is not None:
            mask_scores = mask_scores * self.iou_head(pooled, logits, labels).clamp(0, 1)
        return replace(found, masks=logits.sigmoid(), mask_scores=mask_scores)
