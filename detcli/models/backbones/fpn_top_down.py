"""The top-down path of a feature pyramid (Lin et al., 2017)."""

import torch.nn.functional as F
from torch import Tensor, nn

from detcli.errors import UsageError
from detcli.models.backbones.interface import Backbone
from detcli.models.layers.conv_norm_act import ConvNormAct

COARSEST_STRIDE = 32


class FpnTopDown(nn.Module):
    """Brings a backbone's maps to one width, and adds each coarser level to the next finer one."""

    def __init__(
        self, backbone: Backbone, width: int, finest_stride: int, batch_norm: bool
    ) -> None:
        super().__init__()
        channels, strides = backbone.channels, backbone.strides
        # A backbone that stops short gets one narrow stage more, at a tenth of the cost.
        self.last_stage = None
        if strides[-1] < COARSEST_STRIDE:
            self.last_stage = nn.Sequential(
                ConvNormAct(channels[-1], width, stride=2, batch_norm=batch_norm),
                ConvNormAct(width, width, batch_norm=batch_norm),
                ConvNormAct(width, width, batch_norm=batch_norm),
            )
            channels, strides = [*channels, width], [*strides, 2 * strides[-1]]
        if finest_stride not in strides:
            raise UsageError(f"The backbone has no stride of {finest_stride}, only {strides}.")
        self.strides = [stride for stride in strides if stride >= finest_stride]
        self.laterals = nn.ModuleList(
            ConvNormAct(inputs, width, 1, batch_norm=batch_norm, activation="linear")
            for inputs in channels[-len(self.strides) :]
        )

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        """A (N, width, H, W) map for each of `strides`, finest first."""
        if self.last_stage is not None:
            stages = [*stages, self.last_stage(stages[-1])]
        stages = stages[-len(self.laterals) :]
        levels = [lateral(stage) for lateral, stage in zip(self.laterals, stages, strict=True)]
        for finer in reversed(range(len(levels) - 1)):
            coarser = F.interpolate(levels[finer + 1], size=levels[finer].shape[2:])
            # CUDA's autocast interpolates in float32, which would double the pyramid's memory.
            levels[finer] = levels[finer] + coarser.to(levels[finer].dtype)
        return levels
