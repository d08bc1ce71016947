"""The feature pyramid network, and ROI pooling from its levels."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detcli.config.maskrcnn import PyramidConfig
from detcli.models.backbones.fpn_top_down import FpnTopDown
from detcli.models.backbones.interface import Backbone
from detcli.models.layers.conv_norm_act import ConvNormAct
from detcli.ops import pyramid_roi_align

DETAIL_STRIDE, DETAIL_WIDTH = 4, 32


class FeaturePyramid(NamedTuple):
    """The FPN's feature maps for a batch of images."""

    levels: list[Tensor]  # each (N, C, H, W), finest first, up to stride 32
    strides: list[int]
    aligned: bool  # false for torchvision's convention
    detail: Tensor | None = None  # (N, DETAIL_WIDTH, H, W) at DETAIL_STRIDE

    def pool(self, boxes: Tensor, images: Tensor, size: int) -> Tensor:
        """ROI align: (R, C, size, size) for boxes (R, 4), each in the image (R,) of that index."""
        rois = torch.cat([images[:, None].to(boxes.dtype), boxes], 1)
        ratio = -1 if self.aligned else 2  # With -1, a bin has a sample for each pixel.
        return pyramid_roi_align(self.levels, rois, size, self.strides, ratio, self.aligned)

    def pool_detail(self, boxes: Tensor, images: Tensor, size: int) -> Tensor:
        """As `pool`, but from the detail map, whatever the size of a box."""
        assert self.detail is not None
        one_level = FeaturePyramid([self.detail], [DETAIL_STRIDE], self.aligned)
        return one_level.pool(boxes, images, size)


class DetailMap(nn.Module):
    """One more level for masks, at the stride of the backbone's first stage.

    It is narrow, and the RPN does not read it, so it costs far less than a level of the pyramid.
    """

    def __init__(self, stage_width: int, level_width: int, batch_norm: bool) -> None:
        super().__init__()
        self.from_stage, self.from_level = (
            ConvNormAct(inputs, DETAIL_WIDTH, 1, batch_norm=batch_norm, activation="linear")
            for inputs in (stage_width, level_width)
        )
        self.output = ConvNormAct(DETAIL_WIDTH, DETAIL_WIDTH, batch_norm=batch_norm)

    def forward(self, first_stage: Tensor, finest_level: Tensor) -> Tensor:
        """Merge the first stage, which has the edges, with the finest level, which has context."""
        edges = self.from_stage(first_stage)
        context = F.interpolate(self.from_level(finest_level), edges.shape[2:], mode="bilinear")
        return self.output(edges + context.to(edges.dtype))


class FPN(nn.Module):
    """The feature pyramid network (Lin et al., 2017)."""

    def __init__(
        self, backbone: Backbone, config: PyramidConfig, aligned: bool, with_detail: bool
    ) -> None:
        super().__init__()
        width, self.aligned = config.width, aligned
        self.top_down = FpnTopDown(backbone, width, config.finest_stride, config.batch_norm)
        self.outputs = nn.ModuleList(
            ConvNormAct(width, width, batch_norm=config.batch_norm, activation="linear")
            for _ in self.top_down.strides
        )
        self.detail = (
            DetailMap(backbone.channels[0], width, config.batch_norm) if with_detail else None
        )

    def forward(self, stages: list[Tensor]) -> FeaturePyramid:
        merged = self.top_down(stages)
        levels = [output(level) for output, level in zip(self.outputs, merged, strict=True)]
        detail = self.detail(stages[0], levels[0]) if self.detail else None
        return FeaturePyramid(levels, self.top_down.strides, self.aligned, detail)
