"""The feature pyramid, and reading regions from it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from detcli.config.maskrcnn import PyramidConfig
from detcli.models.backbones.interface import Backbone
from detcli.models.backbones.top_down import TopDown
from detcli.models.conv_unit import ConvUnit
from detcli.ops import pyramid_roi_align


class FeaturePyramid(NamedTuple):
    """The FPN's feature maps for a batch of images."""

    levels: list[Tensor]  # each (N, C, H, W), finest first, up to stride 32
    strides: list[int]
    aligned: bool  # false for torchvision's convention

    def pool(self, boxes: Tensor, images: Tensor, size: int) -> Tensor:
        """ROI align: (R, C, size, size) for boxes (R, 4), each in the image (R,) of that index."""
        rois = torch.cat([images[:, None].to(boxes.dtype), boxes], 1)
        ratio = -1 if self.aligned else 2  # With -1, a bin has a sample for each pixel.
        return pyramid_roi_align(self.levels, rois, size, self.strides, ratio, self.aligned)


class FPN(nn.Module):
    """The feature pyramid network (Lin et al., 2017)."""

    def __init__(self, backbone: Backbone, config: PyramidConfig, aligned: bool) -> None:
        super().__init__()
        width, self.aligned = config.width, aligned
        self.top_down = TopDown(backbone, width, config.finest_stride, config.batch_norm)
        self.outputs = nn.ModuleList(
            ConvUnit(width, width, batch_norm=config.batch_norm, activation="linear")
            for _ in self.top_down.strides
        )

    def forward(self, stages: list[Tensor]) -> FeaturePyramid:
        merged = self.top_down(stages)
        levels = [output(level) for output, level in zip(self.outputs, merged, strict=True)]
        return FeaturePyramid(levels, self.top_down.strides, self.aligned)
