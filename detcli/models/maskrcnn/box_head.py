"""The box head, which classifies each proposal and refines its box."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detcli.config.maskrcnn import BoxHeadConfig
from detcli.config.predict import PredictConfig
from detcli.models.conv_unit import ConvUnit
from detcli.models.interface import Target
from detcli.models.maskrcnn.fpn import FeaturePyramid
from detcli.models.maskrcnn.sampling import mean_over_images, sample_boxes
from detcli.models.selection import select_detections
from detcli.ops import BoxCoder, clip_boxes
from detcli.structures.instances import Instances

POOLED_SIZE = 7


class SampledRois(NamedTuple):
    """The proposals that one image trains on."""

    boxes: Tensor  # (S, 4), positives first
    objects: Tensor  # (P,) the object of each positive


class BoxHead(nn.Module):
    """Fast R-CNN's head. It reads each region of interest (ROI) from the feature pyramid."""

    def __init__(self, width: int, class_count: int, config: BoxHeadConfig) -> None:
        super().__init__()
        self.config, self.class_count = config, class_count
        self.coder = BoxCoder((0.1, 0.1, 0.2, 0.2))
        self.convs = nn.Sequential(
            *(ConvUnit(width, width, batch_norm=config.batch_norm) for _ in range(config.convs))
        )
        widths = [width * POOLED_SIZE**2, *config.hidden]
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        # Background comes first, and has no deltas.
        self.logits = nn.Linear(widths[-1], 1 + class_count + config.spare_logits)
        self.deltas = nn.Linear(widths[-1], 4 * class_count if config.per_class else 4)
        for layer, spread in ((self.logits, 0.01), (self.deltas, 0.001)):
            nn.init.normal_(layer.weight, std=spread)
            nn.init.zeros_(layer.bias)

    def forward(self, pyramid: FeaturePyramid, boxes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Logits (R, 1 + K) and deltas (R, K, 4) for the boxes of all images."""
        # Flattened by row, column and channel, which is how the features already lie.
        features = self.convs(pyramid.pool(boxes, POOLED_SIZE)).permute(0, 2, 3, 1).flatten(1)
        for layer in self.hidden:
            features = layer(features).relu_()
        deltas = self.deltas(features).unflatten(1, (self.deltas.out_features // 4, 4))
        deltas = deltas.expand(-1, self.class_count, -1)
        return self.logits(features).float(), deltas.float()

    def sample(self, proposals: Tensor, target: Target, random: torch.Generator) -> SampledRois:
        """Choose the ROIs that one image trains on, from its proposals (P, 4)."""
        # The true boxes are candidates too, so that there are positives from the first step on.
        boxes, config = torch.cat([proposals, target.objects.boxes]), self.config
        sample = sample_boxes(
            boxes,
            target,
            random,
            count=config.samples,
            positive_share=config.positive_share,
            positive_iou=config.positive_iou,
            negative_iou=config.positive_iou,
            keep_best=False,
        )
        return SampledRois(boxes[sample.indices], sample.objects)

    def losses(
        self, pyramid: FeaturePyramid, rois: Sequence[SampledRois], targets: Sequence[Target]
    ) -> dict[str, Tensor]:
        """Cross-entropy on each ROI's class, and L1 on the positive ones' box deltas."""
        counts = [len(own.boxes) for own in rois]
        logits, all_deltas = self(pyramid, [own.boxes for own in rois])
        classes, weights, errors = [], [], []
        for (boxes, objects), target, deltas in zip(
            rois, targets, all_deltas.split(counts), strict=True
        ):
            matched, negatives = target.objects[objects], (0, len(boxes) - len(objects))
            wanted = self.coder.encode(matched.boxes, boxes[: len(objects)])
            error = (deltas[torch.arange(len(objects)), matched.labels] - wanted).abs().sum(1)
            classes.append(F.pad(matched.labels + 1, negatives))
            weights.append(F.pad(target.weights[objects], negatives, value=1))
            errors.append(F.pad(error, negatives))
        weight = torch.cat(weights)
        class_loss = F.cross_entropy(logits, torch.cat(classes), reduction="none")
        return {
            "class": mean_over_images(weight * class_loss, counts),
            "box": self.config.box_weight * mean_over_images(weight * torch.cat(errors), counts),
        }

    def detect(
        self,
        pyramid: FeaturePyramid,
        proposals: Tensor,
        extent: Tensor,
        options: PredictConfig,
        wanted: Tensor | None,
    ) -> Instances[Tensor]:
        """The detections of a pyramid of one image."""
        logits, deltas = self(pyramid, [proposals])
        scores = logits.softmax(1)[:, 1 : 1 + self.class_count]
        boxes = clip_boxes(self.coder.decode(deltas, proposals[:, None]), extent)
        shorter = torch.minimum(boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1])
        has_area = shorter > 0 if pyramid.aligned else shorter >= 0.01
        return select_detections(boxes, scores * has_area, options, wanted)
