"""Faster stand-ins for a `ConvNormAct`. `optimize.py` decides which one each block gets.

Batch norm with fixed statistics is only a scale and a shift, so it can be folded into the weights.
On x86 CPUs our own kernels then do the convolution, the shortcut and the activation in one pass.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detcli.models.layers.conv_norm_act import ConvNormAct
from detcli.ops import convolution
from detcli.ops.backend import Kernels

# The float lanes of the widest vectors, AVX-512's.
_LANES = 16


class FusedConv(nn.Module):
    """A block that trains. It shares the plain block's layers, so the weights keep their names.

    With `kernels`, a 3x3 convolution is Winograd's, forward and backward.
    """

    def __init__(self, block: "ConvNormAct | FusedConv", kernels: Kernels | None) -> None:
        super().__init__()
        self.conv: nn.Conv2d = block.conv
        self.norm: nn.BatchNorm2d | None = block.norm
        self.activation: nn.Module = block.activation
        self._kernels = kernels

    def forward(self, features: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if self.norm is not None and self.norm.training:
            features = self.norm(self._convolve(features, self.conv.weight, None))
        else:
            features = self._convolve(features, *self._folded())
        return self.activation(features if shortcut is None else features.add_(shortcut))

    def _folded(self) -> tuple[Tensor, Tensor | None]:
        return folded_weights(self)

    def _convolve(self, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        conv = self.conv
        if self._kernels and suits_winograd(conv) and not torch.is_autocast_enabled("cpu"):
            return convolution.TrainableWinograd.apply(self._kernels, features, weight, bias)
        if features.is_cpu and _is_narrow_shortcut(conv):
            # In channels-last, PyTorch 2.14's backward pass of a strided 1x1 convolution corrupts
            # the heap when there are fewer channels than a vector has lanes.
            down, across = conv.stride
            return F.conv2d(features[..., ::down, ::across], weight, bias, groups=conv.groups)
        return F.conv2d(features, weight, bias, conv.stride, conv.padding, groups=conv.groups)


class FrozenConv(FusedConv):
    """A frozen block in training. It folds and packs its weights once, when it is first used."""

    _weights: tuple[Tensor, Tensor | None] | None = None
    # A method and not its module, which would join the model's modules in the middle of a run.
    _packed: Callable[[Tensor, Tensor | None], Tensor] | None = None

    def forward(self, features: Tensor, shortcut: Tensor | None = None) -> Tensor:
        # The one-pass kernels have no backward pass, which earlier layers may need.
        passes_gradient = features.requires_grad or (
            shortcut is not None and shortcut.requires_grad
        )
        if self._kernels is None or passes_gradient:
            return super().forward(features, shortcut)
        self._packed = self._packed or PackedConv(self, self._kernels).forward
        return self._packed(features, shortcut)

    def _folded(self) -> tuple[Tensor, Tensor | None]:
        if self._weights is None:
            weight, bias = folded_weights(self)
            self._weights = (weight.detach(), None if bias is None else bias.detach())
        return self._weights

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._weights = self._packed = None  # They are those of the old weights.
        super()._load_from_state_dict(*arguments, **options)


class PackedConv(nn.Module):
    """A block for inference on the CPU. It keeps only packed weights, so it cannot be saved."""

    def __init__(self, block: ConvNormAct | FusedConv, kernels: Kernels) -> None:
        super().__init__()
        weight, bias = folded_weights(block)
        slope = negative_slope(block.activation)
        assert slope is not None
        self._kernels = kernels
        self._layer = convolution.Layer(convolution.pack(kernels, weight), bias, slope)
        self._is_winograd = suits_winograd(block.conv)
        self._stride, self._padding = block.conv.stride[0], int(block.conv.padding[0])

    def forward(self, features: Tensor, shortcut: Tensor | None = None) -> Tensor:
        kernels, layer = self._kernels, self._layer
        if self._is_winograd:
            return convolution.winograd(kernels, features, layer, shortcut)
        return convolution.direct(kernels, features, layer, self._stride, self._padding, shortcut)


def folded_weights(block: ConvNormAct | FusedConv) -> tuple[Tensor, Tensor | None]:
    """The weight and the bias of one convolution that does what the block's layers do in `eval`."""
    conv, norm = block.conv, block.norm
    if norm is None:
        return conv.weight, conv.bias
    scale = norm.weight * torch.rsqrt(norm.get_buffer("running_var") + norm.eps)
    bias = norm.bias - norm.get_buffer("running_mean") * scale
    return conv.weight * scale[:, None, None, None], bias


def negative_slope(activation: nn.Module) -> float | None:
    """The activation's slope below zero, or None if it is not made of two straight lines."""
    if isinstance(activation, nn.LeakyReLU):
        return activation.negative_slope
    return {nn.Identity: 1.0, nn.ReLU: 0.0}.get(type(activation))


def suits_winograd(conv: nn.Conv2d) -> bool:
    is_plain_3x3 = (conv.kernel_size, conv.stride, conv.padding) == ((3, 3), (1, 1), (1, 1))
    return is_plain_3x3 and conv.in_channels % convolution.PANEL == 0


def _is_narrow_shortcut(conv: nn.Conv2d) -> bool:
    is_shortcut = (conv.kernel_size, conv.padding) == ((1, 1), (0, 0)) and conv.stride != (1, 1)
    return is_shortcut and conv.in_channels // conv.groups < _LANES
