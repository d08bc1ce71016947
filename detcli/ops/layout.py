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
    """Make an empty (N, C, ...) tensor, channels-last or contiguous."""
    if not channels_last:
        return like.new_empty(shape, dtype=dtype)
    return like.new_empty([shape[0], *shape[2:], shape[1]], dtype=dtype).movedim(-1, 1)


def kernel_dtype(kernels: Kernels, features: Tensor, boxes: Tensor) -> torch.dtype:
    """The dtype that a kernel reads features in. Only CUDA reads half precision as it is."""
    return features.dtype if kernels.is_cuda else boxes.dtype


def for_kernel(kernels: Kernels, features: Tensor, boxes: Tensor, reads: float) -> Tensor:
    """Convert features to the best dtype and layout for reading `reads` pixels of each channel."""
    features = features.to(kernel_dtype(kernels, features, boxes))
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
    """Make the zeros that a kernel sums a gradient in. Pass them to `finish_gradient` after."""
    channels_last = channels_last or _pays_to_transpose(kernels, shape, reads / 2)
    return allocate(boxes, shape, channels_last).zero_()


def finish_gradient(
    kernels: Kernels, gradient: Tensor, channels_last: bool, dtype: torch.dtype
) -> Tensor:
    """Convert a summed gradient to the layout and dtype of its features."""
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
