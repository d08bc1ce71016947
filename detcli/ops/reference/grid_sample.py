"""PyTorch's own `grid_sample`, but with 0 for coordinates that are not finite."""

import torch
from torch import Tensor

# Far outside any input, and small enough that PyTorch can make integers of it.
_FAR = 1e6


def grid_sample(
    input: Tensor, grid: Tensor, nearest: bool, padding: int, align_corners: bool
) -> Tensor:
    sampled = torch.grid_sampler(
        input.to(grid.dtype), _clamp(grid), int(nearest), padding, align_corners
    )
    return sampled.where(_finite(grid), 0).to(input.dtype).contiguous()


def grid_sample_backward(
    input: Tensor, grid: Tensor, grad: Tensor, nearest: bool, padding: int, align_corners: bool
) -> tuple[Tensor, Tensor]:
    aten = torch.ops.aten
    backward = aten.grid_sampler_2d_backward if input.dim() == 4 else aten.grid_sampler_3d_backward
    grad = grad.to(grid.dtype).where(_finite(grid), 0)
    options = (int(nearest), padding, align_corners, [True, True])
    return backward(grad, input.to(grid.dtype), _clamp(grid), *options)


def _finite(grid: Tensor) -> Tensor:
    return grid.isfinite().all(-1)[:, None]


def _clamp(grid: Tensor) -> Tensor:
    return grid.nan_to_num(0).clamp(-_FAR, _FAR)
