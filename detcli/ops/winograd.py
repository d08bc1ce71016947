"""3x3 convolution with a quarter of the multiplications, forward and backward, on AVX2 CPUs.

It is internal: `detcli.models.acceleration` gives it to the layers that gain from it.
"""

from typing import Any

import torch
from torch import Tensor

from detcli.ops import backend, features
from detcli.ops.backend import Kernels

CHANNEL_MULTIPLE = 16


def available() -> Kernels | None:
    kernels = backend.kernels_for("cpu")
    return kernels if kernels and kernels.name == "_cpu_avx2" else None


def tile_count(input: Tensor) -> int:
    return input.shape[0] * -(-input.shape[2] // 4) * -(-input.shape[3] // 4)


def transform(kernels: Kernels, weight: Tensor, flip: bool = False) -> Tensor:
    """The 36 matrices of a weight (K, C, 3, 3), which are four times its size."""
    outputs, inputs = weight.shape[:2]
    if weight.stride(0) != 1:  # The kernel takes vectors of output channels.
        by_output = weight.new_empty(3, 3, inputs, outputs)
        kernels.transpose_planes(
            _channels_last(weight).permute(0, 2, 3, 1).view(1, outputs, -1), by_output
        )
        weight = by_output.permute(3, 2, 0, 1)
    transformed = weight.new_empty(kernels.winograd_stack_size(inputs, outputs))
    kernels.winograd_kernels(weight, flip, transformed)
    return transformed


def convolve(
    kernels: Kernels, input: Tensor, transformed: Tensor, outputs: int, bias: Tensor | None
) -> Tensor:
    """(N, C, H, W) to channels-last (N, outputs, H, W), with stride 1 and padding 1."""
    shape = (input.shape[0], outputs, *input.shape[2:])
    output = torch.empty(shape, dtype=input.dtype, memory_format=torch.channels_last)
    kernels.winograd_conv(_channels_last(input), transformed, bias, output)
    return output


class Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, kernels: Kernels, input: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        ctx.kernels = kernels
        ctx.save_for_backward(input, weight)
        return convolve(kernels, input, transform(kernels, weight), len(weight), bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        kernels, (input, weight), grad = ctx.kernels, ctx.saved_tensors, _channels_last(grad)
        input_grad = weight_grad = None
        if ctx.needs_input_grad[1]:
            turned = transform(kernels, weight.transpose(0, 1), flip=True)
            input_grad = convolve(kernels, grad, turned, input.shape[1], None)
        if ctx.needs_input_grad[2]:
            weight_grad = features.allocate(weight, list(weight.shape), channels_last=True)
            kernels.winograd_weight_grad(_channels_last(input), grad, weight_grad)
        return (
            None,
            input_grad,
            weight_grad,
            grad.sum((0, 2, 3)) if ctx.needs_input_grad[3] else None,
        )


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)
