"""The mask branch, which is all that Mask R-CNN adds to Faster R-CNN."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from detcli.config.maskrcnn import MaskHeadConfig, MaskIouConfig
from detcli.models.interface import Targets
from detcli.models.maskrcnn.box_head import SampledRois
from detcli.models.maskrcnn.fpn import FeaturePyramid
from detcli.models.maskrcnn.mask_head import (
    MASK_SIZE,
    POOLED_SIZE,
    BaseMaskHead,
    MaskHead,
    MaskIouHead,
)
from detcli.models.maskrcnn.mask_targets import mask_iou_targets, mask_targets, shares_inside
from detcli.models.maskrcnn.sampling import (
    SeedUse,
    mean_over_images,
    random_integers,
    subsample,
)
from detcli.models.postprocess import Detections


class MaskBranch(nn.Module):
    """The mask head and, for mask scoring, the MaskIoU head, with their losses.

    A model uses `losses`, `detect`, `class_layers` and the two flags, whichever branch it has.
    """

    head_type: ClassVar[type[BaseMaskHead]] = MaskHead
    needs_detail_map: ClassVar[bool] = False
    # Whether `detect` changes the boxes, so that NMS must run again.
    moves_boxes: ClassVar[bool] = False

    def __init__(
        self, width: int, class_count: int, config: MaskHeadConfig, scoring: MaskIouConfig
    ) -> None:
        super().__init__()
        self.samples, self.per_class = config.samples, config.per_class
        self.head = self.head_type(width, class_count, config)
        outputs = self.head.output.out_features
        self.iou_head = MaskIouHead(width, outputs, scoring) if scoring.enabled else None

    def class_layers(self) -> list[str]:
        """The names of the layers that have an output row for each class."""
        return ["head.output", "iou_head.output"] if self.per_class else []

    def forward(
        self, pyramid: FeaturePyramid, boxes: Tensor, images: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Predict mask logits (R, 28, 28) over boxes (R, 4) and, with mask scoring, IoUs (R,)."""
        pooled = pyramid.pool(boxes, images, POOLED_SIZE)
        logits = self.head(pooled, labels)
        return logits, self.iou_head(pooled, logits, labels) if self.iou_head else None

    def losses(
        self, pyramid: FeaturePyramid, rois: SampledRois, targets: Targets, extents: Tensor
    ) -> dict[str, Tensor]:
        """The mask and MaskIoU losses, over a sample of the positive ROIs that have a mask."""
        masks, image_count = targets.masks, len(rois.boxes)
        assert masks is not None
        has_mask = rois.is_positive & (masks.rows.gather(1, rois.objects) >= 0)
        random = random_integers(targets.seeds, SeedUse.MASKS, self.samples + 1, has_mask.device)
        drawn = subsample(has_mask, random)
        images, picks = torch.nonzero(drawn.is_filled).unbind(1)  # The host waits here.
        slots = drawn.indices[images, picks]
        boxes, objects = rois.boxes[images, slots], rois.objects[images, slots]
        labels, rows = targets.labels[images, objects], masks.rows[images, objects]
        grids, grid_boxes = masks.grids[rows], masks.boxes[rows]

        logits, predicted_ious = self(pyramid, boxes, images, labels)
        true_masks = mask_targets(grids, grid_boxes, boxes, (MASK_SIZE, MASK_SIZE))
        errors = self.head.loss(logits, true_masks.float())
        losses = {"mask": mean_over_images(errors, images, image_count)}
        if predicted_ious is not None:
            ious = mask_iou_targets(logits, true_masks, shares_inside(grids, grid_boxes, boxes))
            squares = (predicted_ious - ious).square() / 2
            losses["mask_iou"] = mean_over_images(squares, images, image_count, counted=ious > 0)
        return losses

    def detect(
        self, pyramid: FeaturePyramid, detections: Detections, extents: Tensor
    ) -> Detections:
        """Add masks (D, 28, 28) and their scores to a batch's detections. `extents` is (N, 2)."""
        found = detections.instances
        logits, ious = self(pyramid, found.boxes, detections.images, found.labels)
        return with_masks(detections, logits, ious)


def with_masks(
    detections: Detections, logits: Tensor, ious: Tensor | None, certainty: Tensor | None = None
) -> Detections:
    """Add masks (D, 28, 28). A mask's score is its box's, times each of the factors (D,) given."""
    scores = detections.instances.scores
    assert scores is not None
    if certainty is not None:
        scores = scores * certainty
    if ious is not None:
        scores = scores * ious.clamp(0, 1)
    found = replace(detections.instances, masks=logits.sigmoid(), mask_scores=scores)
    return detections._replace(instances=found)
