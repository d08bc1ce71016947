"""The region proposal network."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detcli.config.maskrcnn import RpnConfig
from detcli.errors import UsageError
from detcli.models.interface import Targets
from detcli.models.layers.conv_norm_act import ConvNormAct
from detcli.models.maskrcnn.anchors import anchor_grid
from detcli.models.maskrcnn.fpn import FeaturePyramid
from detcli.models.maskrcnn.sampling import SeedUse, sample_boxes
from detcli.ops import BoxCoder
from detcli.ops.boxes import gather_boxes
from detcli.ops.proposals import Proposals, batched_proposals

_VALUES_PER_ANCHOR = 5  # an objectness logit, and four box deltas


class RPNOutput(NamedTuple):
    """The RPN's predictions, as lists with an entry for each level. A level has A anchors."""

    logits: list[Tensor]  # (N, A)
    deltas: list[Tensor]  # (N, A, 4)
    anchors: list[Tensor]  # (A, 4)


class RPN(nn.Module):
    """The region proposal network (Ren et al., 2015). It scores and refines every anchor."""

    def __init__(self, width: int, level_count: int, config: RpnConfig) -> None:
        super().__init__()
        self.config, self.coder = config, BoxCoder()
        if len(config.anchor_sizes) != level_count + 1:
            raise UsageError(f"model.rpn.anchor_sizes needs {level_count + 1} sizes, one a level.")
        self.convs = nn.Sequential(
            *(ConvNormAct(width, width, batch_norm=False) for _ in range(config.convs))
        )
        self.output = nn.Linear(width, _VALUES_PER_ANCHOR * len(config.anchor_ratios))
        nn.init.normal_(self.output.weight, std=0.01)
        nn.init.zeros_(self.output.bias)

    def forward(self, pyramid: FeaturePyramid, input_size: torch.Size) -> RPNOutput:
        """Score the anchors of each level, and of one more that subsamples the coarsest (P6)."""
        levels = [*pyramid.levels, F.max_pool2d(pyramid.levels[-1], kernel_size=1, stride=2)]
        strides = [*pyramid.strides, 2 * pyramid.strides[-1]]
        result, ratios = RPNOutput([], [], []), self.config.anchor_ratios
        for level, stride, size in zip(levels, strides, self.config.anchor_sizes, strict=True):
            # On channels-last features, a linear layer is the paper's 1x1 convolution.
            output = self.output(self.convs(level).permute(0, 2, 3, 1)).float()
            output = output.reshape(level.shape[0], -1, _VALUES_PER_ANCHOR)
            steps = (stride, stride)
            if not pyramid.aligned:  # torchvision derives its strides from the sizes.
                steps = (input_size[0] // level.shape[2], input_size[1] // level.shape[3])
            result.logits.append(output[..., 0])
            result.deltas.append(output[..., 1:])
            anchors = anchor_grid(level, steps, size, ratios, rounded=not pyramid.aligned)
            result.anchors.append(anchors)
        return result

    def proposals(self, output: RPNOutput, extents: Tensor, for_training: bool) -> Proposals:
        """The best boxes of each image, clipped to its extent (N, 2), and with no gradient."""
        config = self.config
        return batched_proposals(
            [logits.detach() for logits in output.logits],
            [deltas.detach() for deltas in output.deltas],
            output.anchors,
            extents,
            pre_nms=config.train_pre_nms if for_training else config.pre_nms,
            post_nms=config.train_proposals if for_training else config.proposals,
            iou_threshold=config.nms_iou,
            room=1 if for_training else max(config.crowd_proposals // config.proposals, 1),
        )

    def losses(self, output: RPNOutput, targets: Targets) -> dict[str, Tensor]:
        """Binary cross-entropy on a sample of the anchors, and L1 on the positive ones' deltas."""
        config, anchors = self.config, torch.cat(output.anchors)
        logits, deltas = torch.cat(output.logits, 1), torch.cat(output.deltas, 1)
        positives, negatives, objects = sample_boxes(
            anchors.expand(len(logits), -1, -1),
            targets,
            SeedUse.ANCHORS,
            count=config.samples,
            positive_share=config.positive_share,
            positive_iou=config.positive_iou,
            negative_iou=config.negative_iou,
            allow_low_quality=True,
        )
        objectness_loss = logits.new_zeros(())
        for drawn, is_object in ((positives, 1.0), (negatives, 0.0)):
            drawn_logits = logits.gather(1, drawn.indices)
            errors = F.binary_cross_entropy_with_logits(
                drawn_logits, torch.full_like(drawn_logits, is_object), reduction="none"
            )
            objectness_loss = objectness_loss + errors.where(drawn.is_filled, 0).sum()

        is_filled = positives.is_filled[..., None]
        true_boxes = gather_boxes(targets.boxes, objects)
        target_deltas = self.coder.encode(true_boxes, anchors[positives.indices])
        errors = gather_boxes(deltas, positives.indices) - target_deltas.where(is_filled, 0)
        samples = len(logits) * config.samples
        return {
            "rpn_object": objectness_loss / samples,
            "rpn_box": errors.abs().where(is_filled, 0).sum() / samples,
        }
