"""ROI pool without the compiled kernels."""

from collections.abc import Iterator

import torch
from torch import Tensor

from detcli.ops.layout import allocate, is_channels_last

# The most values that one chunk of the work may hold, unless a single box needs more.
_BUDGET = 1 << 24


def roi_pool(input: Tensor, rois: Tensor, scale: float, size: list[int]) -> Tensor:
    pooled = input.new_zeros(len(rois), input.shape[1], *size)
    for chunk, values, _, filled in _bin_maxima(input, rois, scale, size):
        pooled[chunk] = values.where(filled, 0).permute(0, 3, 1, 2)
    return pooled


def roi_pool_backward(input: Tensor, rois: Tensor, scale: float, grad: Tensor) -> Tensor:
    images, channels, height, width = input.shape
    sums = rois.new_zeros(images * height * width, channels)
    for chunk, _, pixels, filled in _bin_maxima(input, rois, scale, list(grad.shape[2:])):
        outputs = grad[chunk].permute(0, 2, 3, 1).where(filled, 0).to(sums.dtype)
        sums.scatter_add_(0, pixels.flatten(0, 2), outputs.flatten(0, 2))
    planar = sums.view(images, height, width, channels).permute(0, 3, 1, 2)
    return allocate(input, list(input.shape), is_channels_last(input)).copy_(planar)


def _bin_maxima(
    input: Tensor, rois: Tensor, scale: float, size: list[int]
) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
    """Chunks of r boxes: their indices, each bin's maximum and its pixel (r, h, w, C), and
    whether the bin has any pixel (r, h, w, 1)."""
    _, channels, height, width = input.shape
    table = input.permute(0, 2, 3, 1).flatten(0, 2)
    table = table.masked_fill(table.isnan(), -torch.inf)
    top, bottom = _edges(rois[:, 2], rois[:, 4], scale, size[0], height)
    left, right = _edges(rois[:, 1], rois[:, 3], scale, size[1], width)
    windows = torch.stack([(bottom - top).amax(1), (right - left).amax(1)], 1).clamp(min=1)
    for window in windows.unique(dim=0) if len(rois) else ():
        rows, columns = window.tolist()
        alike = torch.nonzero((windows == window).all(1))[:, 0]
        values_per_box = rows * columns * size[0] * size[1] * channels
        for chunk in alike.split(_BUDGET // (values_per_box + 1) + 1):
            first_row = rois[chunk, 0, None, None].long() * height
            y = first_row + _pixels(top[chunk], bottom[chunk], rows)
            x = _pixels(left[chunk], right[chunk], columns)
            pixels = (y[:, :, None, :, None] * width + x[:, None, :, None, :]).flatten(3)
            values, best = table[pixels].max(3)
            filled = (bottom > top)[chunk, :, None, None] & (right > left)[chunk, None, :, None]
            yield chunk, values, pixels.gather(3, best), filled


def _edges(near: Tensor, far: Tensor, scale: float, bins: int, side: int) -> tuple[Tensor, Tensor]:
    """(R, bins) of where each bin begins, and of where it ends."""
    first, last = (_round_away(corner[:, None] * scale) for corner in (near, far))
    bin_size = (last - first + 1).clamp(min=1) / near.new_tensor(bins)
    edges = torch.arange(bins + 1, device=near.device) * bin_size
    finite = first.isfinite() & bin_size.isfinite()
    begin, end = edges[:, :-1].floor() + first, edges[:, 1:].ceil() + first
    return begin.where(finite, 0).clamp(0, side).long(), end.where(finite, 0).clamp(0, side).long()


def _round_away(values: Tensor) -> Tensor:
    return torch.where(values.frac().abs() == 0.5, values + values.frac(), values.round())


def _pixels(begin: Tensor, end: Tensor, count: int) -> Tensor:
    """(r, bins, count). A shorter bin repeats its last pixel, which changes no maximum."""
    steps = torch.arange(count, device=begin.device)
    return torch.minimum(begin[..., None] + steps, end[..., None] - 1).clamp(min=0)
