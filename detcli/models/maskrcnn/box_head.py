"""The box head, which classifies each proposal and refines its box."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detcli.config.maskrcnn import BoxHeadConfig
from detcli.config.predict import PredictConfig
from detcli.models.interface import Targets
from detcli.models.layers.conv_norm_act import ConvNormAct
from detcli.models.maskrcnn.fpn import FeaturePyramid
from detcli.models.maskrcnn.sampling import SeedUse, mean_over_images, sample_boxes
from detcli.models.postprocess import Detections, select_detections
from detcli.ops import BoxCoder
from detcli.ops.boxes import clip_to, gather_boxes
from detcli.ops.proposals import Proposals

POOLED_SIZE = 7
_TORCHVISIONS_SMALLEST_SIDE = 0.01


class SampledRois(NamedTuple):
    """The proposals that a batch trains on, in S slots for each image. Positives come first."""

    boxes: Tensor  # (N, S, 4)
    objects: Tensor  # (N, S): the object of each positive
    is_positive: Tensor  # (N, S)
    is_filled: Tensor  # (N, S)
    refined: Tensor | None = None  # (N, S, 4): the boxes as the box head predicts them


class BoxHead(nn.Module):
    """Fast R-CNN's head. It reads each region of interest (ROI) from the feature pyramid."""

    def __init__(self, width: int, class_count: int, config: BoxHeadConfig) -> None:
        super().__init__()
        self.config, self.class_count = config, class_count
        self.coder = BoxCoder((0.1, 0.1, 0.2, 0.2))
        self.convs = nn.Sequential(
            *(ConvNormAct(width, width, batch_norm=config.batch_norm) for _ in range(config.convs))
        )
        widths = [width * POOLED_SIZE**2, *config.hidden]
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        # Background comes first, and has no deltas.
        self.logits = nn.Linear(widths[-1], 1 + class_count + config.spare_logits)
        self.deltas = nn.Linear(widths[-1], 4 * class_count if config.per_class else 4)
        for layer, spread in ((self.logits, 0.01), (self.deltas, 0.001)):
            nn.init.normal_(layer.weight, std=spread)
            nn.init.zeros_(layer.bias)

    def forward(
        self, pyramid: FeaturePyramid, boxes: Tensor, images: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Logits (R, 1 + K) and deltas (R, K, 4) for boxes (R, 4) in the images (R,)."""
        features = self.convs(pyramid.pool(boxes, images, POOLED_SIZE))
        # Flattened by row, column and channel, which is how the features already lie.
        features = features.permute(0, 2, 3, 1).flatten(1)
        for layer in self.hidden:
            features = layer(features).relu_()
        deltas = self.deltas(features).unflatten(1, (self.deltas.out_features // 4, 4))
        deltas = deltas.expand(-1, self.class_count, -1)
        return self.logits(features).float(), deltas.float()

    def sample(self, proposals: Proposals, targets: Targets) -> SampledRois:
        """Choose the ROIs that each image trains on."""
        # The true boxes are candidates too, so that there are positives from the first step on.
        boxes, config = torch.cat([proposals.boxes, targets.boxes], 1), self.config
        positives, negatives, objects = sample_boxes(
            boxes,
            targets,
            SeedUse.PROPOSALS,
            is_usable=torch.cat([proposals.is_filled, targets.is_object], 1),
            count=config.samples,
            positive_share=config.positive_share,
            positive_iou=config.positive_iou,
            negative_iou=config.positive_iou,
            allow_low_quality=False,
        )
        for_negatives = (0, negatives.indices.shape[1])
        return SampledRois(
            boxes=gather_boxes(boxes, torch.cat([positives.indices, negatives.indices], 1)),
            objects=F.pad(objects, for_negatives),
            is_positive=F.pad(positives.is_filled, for_negatives),
            is_filled=torch.cat([positives.is_filled, negatives.is_filled], 1),
        )

    def losses(
        self, pyramid: FeaturePyramid, rois: SampledRois, targets: Targets
    ) -> tuple[dict[str, Tensor], SampledRois]:
        """Cross-entropy on each ROI's class, and L1 on the positive ones' box deltas.

        It also gives the ROIs back with their `refined` boxes, which have no gradient.
        """
        # The host waits here, once for the batch. Empty slots would cost time and skew batch norm.
        images, slots = torch.nonzero(rois.is_filled).unbind(1)
        boxes, objects = rois.boxes[images, slots], rois.objects[images, slots]
        is_positive, labels = rois.is_positive[images, slots], targets.labels[images, objects]
        logits, deltas = self(pyramid, boxes, images)

        class_loss = F.cross_entropy(logits, (labels + 1).where(is_positive, 0), reduction="none")
        target_deltas = self.coder.encode(targets.boxes[images, objects], boxes)
        class_deltas = gather_boxes(deltas, labels[:, None])[:, 0]
        box_errors = class_deltas - target_deltas.where(is_positive[:, None], 0)
        box_loss = box_errors.abs().sum(1) * is_positive

        weights = targets.weights[images, objects].where(is_positive, 1)
        mean = partial(mean_over_images, images=images, image_count=len(rois.boxes))
        losses = {
            "class": mean(weights * class_loss),
            "box": self.config.box_weight * mean(weights * box_loss),
        }
        refined = self.coder.decode(class_deltas.detach(), boxes)
        return losses, rois._replace(refined=rois.boxes.index_put((images, slots), refined))

    def detect(
        self,
        pyramid: FeaturePyramid,
        proposals: Proposals,
        extents: Tensor,
        options: PredictConfig,
        wanted_classes: Tensor | None,
    ) -> Detections:
        """The detections among a batch's proposals, clipped to the images' extents (N, 2)."""
        images, slots = torch.nonzero(proposals.is_filled).unbind(1)
        boxes, scores = self.candidates(pyramid, proposals.boxes[images, slots], images, extents)
        return select_detections(boxes, scores, images, len(extents), options, wanted_classes)

    def candidates(
        self, pyramid: FeaturePyramid, rois: Tensor, images: Tensor, extents: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For each class, a box (R, K, 4) and a score (R, K) from each of the ROIs (R, 4)."""
        logits, deltas = self(pyramid, rois, images)
        scores = logits.softmax(1)[:, 1 : 1 + self.class_count]
        boxes = clip_to(self.coder.decode(deltas, rois[:, None]), extents[images][:, None])
        shorter = torch.minimum(boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1])
        has_area = shorter > 0 if pyramid.aligned else shorter >= _TORCHVISIONS_SMALLEST_SIDE
        return boxes, scores * has_area
