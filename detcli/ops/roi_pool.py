"""ROI pool (Girshick, 2015)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detcli.ops import arguments, layout
from detcli.ops.arguments import OutputSize
from detcli.ops.backend import Kernels, no_second_derivative, register_op
from detcli.ops.reference import roi_pool as reference

# A guess at the pixels in a bin.
_READS_PER_BIN = 9


def roi_pool(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: OutputSize,
    spatial_scale: float = 1.0,
) -> Tensor:
    """The maximum of `input` (N, C, H, W) in each bin of each box, as (R, C, height, width).

    `boxes` is as for `roi_align`, and is rounded to whole pixels. A bin outside the input is 0.
    """
    arguments.check_features("input", input)
    rois, size = arguments.to_roi_format(boxes, input), arguments.height_and_width(output_size)
    return _pool(input, rois, float(spatial_scale), size)


def _empty_output(input: Tensor, rois: Tensor, scale: float, size: list[int]) -> Tensor:
    return input.new_empty(rois.shape[0], input.shape[1], *size)


def _check(input: Tensor, rois: Tensor, *_: Any) -> None:
    arguments.check_indices("the image indices in boxes", rois[:, 0], input.shape[0])


def _compiled(
    kernels: Kernels, input: Tensor, rois: Tensor, scale: float, size: list[int]
) -> Tensor:
    source = layout.for_kernel(kernels, input, rois, len(rois) * size[0] * size[1] * _READS_PER_BIN)
    pooled = _empty_output(source, rois, scale, size)
    if pooled.numel():
        kernels.roi_pool(source, rois.contiguous(), scale, pooled)
    return pooled.to(input.dtype)


def _empty_gradient(input: Tensor, *_: Any) -> Tensor:
    return layout.allocate(input, list(input.shape), layout.is_channels_last(input))


def _compiled_backward(
    kernels: Kernels, input: Tensor, rois: Tensor, scale: float, grad: Tensor
) -> Tensor:
    reads = len(rois) * grad.shape[2] * grad.shape[3] * _READS_PER_BIN
    channels_last = layout.is_channels_last(input)
    source = layout.for_kernel(kernels, input, rois, reads)
    sums = layout.zero_gradient(kernels, rois, list(input.shape), channels_last, reads)
    if grad.numel():
        dense = grad.to(source.dtype).contiguous()
        deterministic = torch.are_deterministic_algorithms_enabled()
        kernels.roi_pool_backward(source, rois.contiguous(), scale, dense, deterministic, sums)
    return layout.finish_gradient(kernels, sums, channels_last, input.dtype)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, rois, ctx.scale, _ = inputs
    ctx.save_for_backward(input, rois)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    return _pool_backward(*ctx.saved_tensors, ctx.scale, grad), None, None, None


_pool = register_op(
    "roi_pool(Tensor input, Tensor rois, float scale, int[] size) -> Tensor",
    _compiled,
    reference.roi_pool,
    _empty_output,
    check=_check,
    backward=_backward,
    setup_context=_setup_context,
)
_pool_backward = register_op(
    "roi_pool_backward(Tensor input, Tensor rois, float scale, Tensor grad) -> Tensor",
    _compiled_backward,
    reference.roi_pool_backward,
    _empty_gradient,
    backward=no_second_derivative,
)
