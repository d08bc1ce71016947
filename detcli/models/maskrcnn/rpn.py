"""The region proposal network."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detcli.config.maskrcnn import RpnConfig
from detcli.errors import UsageError
from detcli.models.conv_unit import ConvUnit
from detcli.models.interface import Target
from detcli.models.maskrcnn.anchors import anchor_grid
from detcli.models.maskrcnn.fpn import FeaturePyramid
from detcli.models.maskrcnn.sampling import sample_boxes
from detcli.ops import BoxCoder, generate_proposals


class RPNOutput(NamedTuple):
    """An entry for each level, which has A anchors."""

    logits: list[Tensor]  # (N, A)
    deltas: list[Tensor]  # (N, A, 4)
    anchors: list[Tensor]  # (A, 4)


class RPN(nn.Module):
    """The region proposal network (Ren et al., 2015). It scores and refines every anchor."""

    def __init__(self, width: int, level_count: int, config: RpnConfig) -> None:
        super().__init__()
        self.config, self.coder = config, BoxCoder()
        self.sizes, self.ratios = config.anchor_sizes, config.anchor_ratios
        if len(self.sizes) != level_count + 1:
            raise UsageError(f"model.rpn.anchor_sizes needs {level_count + 1} sizes, one a level.")
        self.convs = nn.Sequential(
            *(ConvUnit(width, width, batch_norm=False) for _ in range(config.convs))
        )
        # For each anchor, a logit and four deltas.
        self.output = nn.Linear(width, 5 * len(self.ratios))
        nn.init.normal_(self.output.weight, std=0.01)
        nn.init.zeros_(self.output.bias)

    def forward(self, pyramid: FeaturePyramid, input_size: torch.Size) -> RPNOutput:
        levels = [*pyramid.levels, F.max_pool2d(pyramid.levels[-1], 1, 2)]
        strides = [*pyramid.strides, 2 * pyramid.strides[-1]]
        result = RPNOutput([], [], [])
        for level, stride, size in zip(levels, strides, self.sizes, strict=True):
            output = self.output(self.convs(level).permute(0, 2, 3, 1)).float()
            output = output.reshape(level.shape[0], -1, 5)
            steps = (stride, stride)
            if not pyramid.aligned:
                steps = (input_size[0] // level.shape[2], input_size[1] // level.shape[3])
            result.logits.append(output[..., 0])
            result.deltas.append(output[..., 1:])
            result.anchors.append(anchor_grid(level, steps, size, self.ratios, not pyramid.aligned))
        return result

    def proposals(self, output: RPNOutput, extents: Tensor, for_training: bool) -> list[Tensor]:
        """(P, 4) for each image."""
        config = self.config
        return [
            generate_proposals(
                [logits[image].detach() for logits in output.logits],
                [deltas[image].detach() for deltas in output.deltas],
                output.anchors,
                extent,
                pre_nms=config.train_pre_nms if for_training else config.pre_nms,
                post_nms=config.train_proposals if for_training else config.proposals,
                iou_threshold=config.nms_iou,
            )[0]
            for image, extent in enumerate(extents.unbind())
        ]

    def losses(
        self, output: RPNOutput, targets: Sequence[Target], randoms: Sequence[torch.Generator]
    ) -> dict[str, Tensor]:
        """Binary cross-entropy on a sample of the anchors, and L1 on the positive ones' deltas."""
        config, anchors = self.config, torch.cat(output.anchors)
        all_logits, all_deltas = torch.cat(output.logits, 1), torch.cat(output.deltas, 1)
        objectness, box = [], []
        for logits, deltas, target, random in zip(
            all_logits, all_deltas, targets, randoms, strict=True
        ):
            sample = sample_boxes(
                anchors,
                target,
                random,
                count=config.samples,
                positive_share=config.positive_share,
                positive_iou=config.positive_iou,
                negative_iou=config.negative_iou,
                keep_best=True,
            )
            is_object = torch.zeros(len(sample.indices), device=logits.device)
            is_object[: len(sample.objects)] = 1
            objectness.append(
                F.binary_cross_entropy_with_logits(
                    logits[sample.indices], is_object, reduction="sum"
                )
            )
            wanted = self.coder.encode(
                target.objects.boxes[sample.objects], anchors[sample.positives]
            )
            box.append((deltas[sample.positives] - wanted).abs().sum())
        return {
            "rpn_object": torch.stack(objectness).mean() / config.samples,
            "rpn_box": torch.stack(box).mean() / config.samples,
        }
