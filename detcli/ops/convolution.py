"""Convolutions for x86 CPUs, in float32 and channels-last.

They are internal: `detcli.models.layers.optimize` gives them to the layers that gain from them.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from detcli.ops.backend import Kernels

PANEL = 16  # Output channels come in multiples of this, and for Winograd the inputs do too.


class Layer(NamedTuple):
    """A convolution with all that follows it, which is done in the same pass."""

    panels: Tensor  # from `pack`
    bias: Tensor | None = None
    slope: float = 1.0  # of the activation below zero: 0 is ReLU, and 1 is none


def pack(kernels: Kernels, weight: Tensor) -> Tensor:
    """Reorder weights (K, C, H, W) into the panels (K / 16, H, W, C, 16) that the kernels read."""
    panels = weight.unflatten(0, (-1, PANEL)).permute(0, 3, 4, 2, 1)
    if weight.stride(0) == 1:
        return panels.contiguous()
    packed, rows = weight.new_empty(panels.shape), _channels_last(weight).movedim(1, -1)
    kernels.transpose_planes(rows.view(len(panels), PANEL, -1), packed)
    return packed


def direct(
    kernels: Kernels,
    input: Tensor,
    layer: Layer,
    stride: int,
    padding: int,
    shortcut: Tensor | None = None,
) -> Tensor:
    """Convolve (N, C, H, W) to (N, K, h, w) by a direct sum, with no gradient."""
    input = _channels_last(F.pad(input, (padding,) * 4) if padding else input)
    sides = [(input.shape[2 + i] - layer.panels.shape[1 + i]) // stride + 1 for i in range(2)]
    output, shortcut = _output(input, layer, sides, shortcut)
    kernels.direct_conv(input, layer.panels, stride, layer.bias, shortcut, layer.slope, output)
    return output


def winograd(
    kernels: Kernels, input: Tensor, layer: Layer, shortcut: Tensor | None = None
) -> Tensor:
    """Convolve (N, C, H, W) to (N, K, H, W), for a 3x3 layer with stride 1 and padding 1."""
    input = _channels_last(input)
    output, shortcut = _output(input, layer, list(input.shape[2:]), shortcut)
    kernels.winograd_conv(input, layer.panels, layer.bias, shortcut, layer.slope, output)
    return output


class TrainableWinograd(torch.autograd.Function):
    """`winograd` with gradients for its input, its weight and its bias."""

    @staticmethod
    def forward(
        ctx: Any, kernels: Kernels, input: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        ctx.kernels = kernels
        ctx.save_for_backward(input, weight)
        return winograd(kernels, input, Layer(pack(kernels, weight), bias))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        kernels, grad = ctx.kernels, _channels_last(grad)
        input_grad = weight_grad = bias_grad = None
        if ctx.needs_input_grad[1]:
            turned = pack(kernels, weight.transpose(0, 1)).flip(1, 2)
            input_grad = winograd(kernels, grad, Layer(turned))
        if ctx.needs_input_grad[2]:
            weight_grad = torch.zeros_like(weight, memory_format=torch.channels_last)
            kernels.winograd_weight_grad(_channels_last(input), grad, weight_grad)
        if ctx.needs_input_grad[3]:
            bias_grad = grad.sum((0, 2, 3))
        return None, input_grad, weight_grad, bias_grad


def _output(
    input: Tensor, layer: Layer, sides: list[int], shortcut: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """An empty output, and the shortcut in the same layout. The kernels trust these checks."""
    shape = (len(input), PANEL * len(layer.panels), *sides)
    fits = input.shape[1] == layer.panels.shape[3] and min(sides) > 0
    if not fits or (shortcut is not None and shortcut.shape != shape):
        raise ValueError(f"An input of shape {tuple(input.shape)} does not fit the layer")
    output = torch.empty(shape, dtype=input.dtype, memory_format=torch.channels_last)
    return output, None if shortcut is None else _channels_last(shortcut)


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.float().contiguous(memory_format=torch.channels_last)
