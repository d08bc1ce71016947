"""Sampling at the points of a grid."""

from typing import Any

import torch
from torch import Tensor

from detcli.ops import arguments, layout
from detcli.ops.backend import Kernels, no_second_derivative, register_op
from detcli.ops.reference import grid_sample as reference

_PADDINGS = ("zeros", "border", "reflection")
# Positions along an axis are computed in floats, which count exactly up to here.
_LONGEST_SIDE = 1 << 24


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = False,
) -> Tensor:
    """As `torch.nn.functional.grid_sample`, except that a non-finite coordinate gives 0.

    `input` is (N, C, H, W) with `grid` (N, h, w, 2), or (N, C, D, H, W) with (N, d, h, w, 3).
    The grid holds x, y and z, which run from -1 to 1 across the input.
    """
    sides = ("D", "H", "W") if isinstance(input, Tensor) and input.dim() == 5 else ("H", "W")
    arguments.check_features("input", input, sides)
    arguments.check_shape("grid", grid, input.shape[0], *sides, len(sides))
    arguments.check_floating("grid", grid)
    arguments.check_device("grid", grid, "input", input)
    arguments.check_choice("mode", mode, "bilinear", "nearest")
    arguments.check_choice("padding_mode", padding_mode, *_PADDINGS)
    options = (mode == "nearest", _PADDINGS.index(padding_mode), bool(align_corners))
    return _grid_sample(input, grid.to(arguments.geometry_dtype(input)), *options)


def _empty_output(input: Tensor, grid: Tensor, *_: Any) -> Tensor:
    return input.new_empty(*input.shape[:2], *grid.shape[1:-1])


def _check(input: Tensor, *_: Any) -> None:
    if max(input.shape[2:]) > _LONGEST_SIDE:
        raise ValueError(f"input must have sides of at most 2**24, not {tuple(input.shape[2:])}")


def _reads(grid: Tensor) -> float:
    return grid.shape[:-1].numel() * 2 ** grid.shape[-1]


def _compiled(kernels: Kernels, input: Tensor, grid: Tensor, *mode: Any) -> Tensor:
    source = layout.for_kernel(kernels, input, grid, _reads(grid))
    output = _empty_output(source, grid)
    if output.numel():
        kernels.grid_sample(*mode, source, grid.contiguous().flatten(1, -2), output)
    return output.to(input.dtype)


def _empty_gradients(
    input: Tensor, grid: Tensor, grad: Tensor, wanted: list[bool], *_: Any
) -> tuple[Tensor, Tensor]:
    """Allocate the gradients of the input and the grid. One that is not wanted has no elements."""
    input_grad = input.new_empty(0)
    if wanted[0]:
        input_grad = layout.allocate(input, list(input.shape), layout.is_channels_last(input))
    return input_grad, grid.new_empty(grid.shape if wanted[1] else 0)


def _compiled_backward(
    kernels: Kernels, input: Tensor, grid: Tensor, grad: Tensor, wanted: list[bool], *mode: Any
) -> tuple[Tensor, Tensor]:
    points, channels_last = grid.contiguous().flatten(1, -2), layout.is_channels_last(input)
    grad = grad.to(layout.kernel_dtype(kernels, input, grid)).contiguous()
    input_grad, grid_grad = input.new_empty(0), grid.new_zeros(grid.shape if wanted[1] else 0)
    if wanted[0]:
        sums = layout.zero_gradient(kernels, grid, list(input.shape), channels_last, _reads(grid))
        if grad.numel():
            deterministic = torch.are_deterministic_algorithms_enabled()
            kernels.grid_sample_input_grad(*mode, points, grad, deterministic, sums)
        input_grad = layout.finish_gradient(kernels, sums, channels_last, input.dtype)
    is_nearest = mode[0]
    if wanted[1] and grad.numel() and not is_nearest:
        source = layout.for_kernel(kernels, input, grid, _reads(grid))
        kernels.grid_sample_grid_grad(*mode, source, points, grad, grid_grad)
    return input_grad, grid_grad


def _reference_backward(
    input: Tensor, grid: Tensor, grad: Tensor, wanted: list[bool], *mode: Any
) -> tuple[Tensor, Tensor]:
    outputs = _empty_gradients(input, grid, grad, wanted)
    grads = reference.grid_sample_backward(input, grid, grad, *mode)
    for output, values, is_wanted in zip(outputs, grads, wanted, strict=True):
        if is_wanted:
            output.copy_(values)
    return outputs


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, grid, *ctx.mode = inputs
    ctx.save_for_backward(input, grid)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    wanted = list(ctx.needs_input_grad[:2])
    input_grad, grid_grad = _grid_sample_backward(*ctx.saved_tensors, grad, wanted, *ctx.mode)
    return input_grad if wanted[0] else None, grid_grad if wanted[1] else None, None, None, None


_MODE = "bool nearest, int padding, bool align_corners"
_grid_sample = register_op(
    f"grid_sample(Tensor input, Tensor grid, {_MODE}) -> Tensor",
    _compiled,
    reference.grid_sample,
    _empty_output,
    check=_check,
    backward=_backward,
    setup_context=_setup_context,
)
_grid_sample_backward = register_op(
    f"grid_sample_backward(Tensor input, Tensor grid, Tensor grad, bool[] wanted, {_MODE})"
    " -> (Tensor, Tensor)",
    _compiled_backward,
    _reference_backward,
    _empty_gradients,
    backward=no_second_derivative,
)
