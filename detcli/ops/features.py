"""Brings feature maps into the type and memory layout that a kernel works best with."""

import torch
from torch import Tensor

from detcli.ops.backend import Kernels

_LANES = 8
# The CPU's gathers within a plane take 32-bit offsets.
_LARGEST_PLANE = 2**31


def is_channels_last(features: Tensor) -> bool:
    return features.shape[1] > 1 and features.stride(1) == 1


def allocate(
    like: Tensor, shape: list[int], channels_last: bool, dtype: torch.dtype | None = None
) -> Tensor:
    """An empty (N, C, ...) tensor."""
    if not channels_last:
        return like.new_empty(shape, dtype=dtype)
    return like.new_empty([shape[0], *shape[2:], shape[1]], dtype=dtype).movedim(-1, 1)


def stored_type(kernels: Kernels, features: Tensor, boxes: Tensor) -> torch.dtype:
    """CUDA reads half precision as it is. The CPU has no instructions for it."""
    return features.dtype if kernels.is_cuda else boxes.dtype


def readable(kernels: Kernels, features: Tensor, boxes: Tensor, reads: float) -> Tensor:
    """`reads` is how many pixels the kernel will read in each channel."""
    features = features.to(stored_type(kernels, features, boxes))
    if kernels.is_cuda or is_channels_last(features):
        return features
    span = sum((features.shape[i] - 1) * features.stride(i) for i in range(2, features.dim()))
    if span < _LARGEST_PLANE and not _pays_to_transpose(kernels, list(features.shape), reads):
        return features
    transposed = allocate(features, list(features.shape), channels_last=True)
    kernels.transpose_planes(features.contiguous().flatten(2), transposed)
    return transposed


def zero_gradient(
    kernels: Kernels, boxes: Tensor, shape: list[int], channels_last: bool, reads: float
) -> Tensor:
    """Where a kernel sums the gradient of features. Pass it to `finished` afterwards."""
    channels_last = channels_last or _pays_to_transpose(kernels, shape, reads / 2)
    return allocate(boxes, shape, channels_last).zero_()


def finished(kernels: Kernels, gradient: Tensor, channels_last: bool, dtype: torch.dtype) -> Tensor:
    if not channels_last and not gradient.is_contiguous():
        planar = gradient.new_empty(gradient.shape)
        kernels.transpose_planes(gradient.flatten(2).mT, planar)
        gradient = planar
    return gradient.to(dtype)


def _pays_to_transpose(kernels: Kernels, shape: list[int], reads: float) -> bool:
    """Moving a value costs about as much as reading one from a plane, where vectors cannot help."""
    pixels = torch.Size(shape).numel() / max(shape[1], 1)
    is_huge = torch.Size(shape[2:]).numel() >= _LARGEST_PLANE
    return not kernels.is_cuda and (is_huge or (shape[1] >= _LANES and reads > pixels))
