"""ROI align in plain PyTorch. Each output is a weighted sum of pixels, as in `embedding_bag`."""

from collections.abc import Iterator
from enum import IntEnum

import torch
import torch.nn.functional as F
from torch import Tensor

from detcli.ops.layout import allocate

# The most values that one chunk of the work may hold.
_BUDGET = 1 << 23
MOST_SAMPLES = 256  # along each axis of one bin


class Rule(IntEnum):
    """Where in a box the samples are taken. csrc/common/roi_align.h has the same numbers."""

    ALIGNED = 0
    UNALIGNED = 1  # without the half-pixel shift
    CROP_BILINEAR = 2
    CROP_NEAREST = 3


def sample_regions(
    levels: list[Tensor],
    rois: Tensor,
    level_of: Tensor | None,
    scales: list[float],
    rule: int,
    ratio: int,
    size: list[int],
    fill: float,
    channels_last: bool,
) -> Tensor:
    channels = levels[0].shape[1]
    sampled = allocate(levels[0], [len(rois), channels, *size], channels_last)
    for index, (level, scale) in enumerate(zip(levels, scales, strict=True) if channels else ()):
        pixels = level.permute(0, 2, 3, 1).reshape(-1, channels).to(rois.dtype).contiguous()
        own = _on_level(rois, level_of, index)
        for chunk, taps, weights in _stencils(rois, own, level.shape, scale, rule, ratio, size):
            values = F.embedding_bag(taps, pixels, mode="sum", per_sample_weights=weights)
            values = values.where(weights.any(1, keepdim=True), fill)
            sampled[chunk] = values.view(-1, *size, channels).permute(0, 3, 1, 2).to(sampled.dtype)
    return sampled


def sample_regions_backward(
    grad: Tensor,
    shapes: list[int],
    channels_last: list[bool],
    rois: Tensor,
    level_of: Tensor | None,
    scales: list[float],
    rule: int,
    ratio: int,
) -> list[Tensor]:
    grads, size = [], list(grad.shape[2:])
    for index, scale in enumerate(scales):
        shape = images, channels, height, width = shapes[4 * index : 4 * index + 4]
        sums = rois.new_zeros(images * height * width, channels)
        own = _on_level(rois, level_of, index)
        for chunk, taps, weights in _stencils(rois, own, shape, scale, rule, ratio, size):
            outputs = grad[chunk].permute(0, 2, 3, 1).flatten(0, 2).to(rois.dtype)
            for used in weights.nonzero().split(_BUDGET // max(channels, 1) + 1):
                output, tap = used.unbind(1)
                sums.index_add_(0, taps[output, tap], weights[output, tap, None] * outputs[output])
        planar = sums.view(images, height, width, channels).permute(0, 3, 1, 2)
        grads.append(allocate(grad, shape, channels_last[index]).copy_(planar))
    return grads


def _on_level(rois: Tensor, level_of: Tensor | None, level: int) -> Tensor:
    every = torch.arange(len(rois), device=rois.device)
    return every if level_of is None else every[level_of == level]


def _stencils(
    rois: Tensor,
    chosen: Tensor,
    shape: list[int] | torch.Size,
    scale: float,
    rule: int,
    ratio: int,
    size: list[int],
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Chunks of r regions: their indices, and (r height width, taps) of pixels and of weights."""
    _, _, height, width = shape
    corners = rois[:, 1:].unflatten(1, (2, 2)).flip(2)  # near and far, y and x
    samples = torch.ones_like(corners[:, 0])
    if rule in (Rule.ALIGNED, Rule.UNALIGNED):
        starts, ends = (corners * scale - (0.5 if rule == Rule.ALIGNED else 0)).unbind(1)
        lengths = ends - starts if rule == Rule.ALIGNED else (ends - starts).clamp(min=1)
        bin_sizes = lengths / rois.new_tensor(size)
        samples = (
            samples * ratio if ratio > 0 else bin_sizes.ceil().clamp(0, MOST_SAMPLES).nan_to_num(0)
        )

    most = samples.amax(1).clamp(min=1).long()[chosen]
    for count in most.unique().tolist():
        for chunk in chosen[most == count].split(_BUDGET // (4 * count**2 * size[0] * size[1]) + 1):
            axes = []
            for axis, side in enumerate((height, width)):
                if rule in (Rule.ALIGNED, Rule.UNALIGNED):
                    start, bin_size, number = (
                        t[chunk, axis, None, None] for t in (starts, bin_sizes, samples)
                    )
                    at, weight = _align_samples(start, bin_size, number, size[axis], count, side)
                else:
                    at, weight = _crop_samples(corners[chunk, :, axis], size[axis], side, rule)
                axes.append(_linear_taps(at, weight, side))
            (rows, row_weights), (columns, column_weights) = axes
            rows = (rois[chunk, 0, None, None].long() * height + rows) * width
            taps = rows[:, :, None, :, None] + columns[:, None, :, None, :]
            weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
            yield chunk, taps.flatten(3).flatten(0, 2), weights.flatten(3).flatten(0, 2)


def _align_samples(
    start: Tensor, bin_size: Tensor, samples: Tensor, bins: int, count: int, side: int
) -> tuple[Tensor, Tensor]:
    """(r, bins, count) of positions along one axis, and of weights."""
    index, sample = (torch.arange(n, device=start.device, dtype=start.dtype) for n in (bins, count))
    at = start + index[:, None] * bin_size + (sample + 0.5) * bin_size / samples
    return at, torch.where((at >= -1) & (at <= side) & (sample < samples), 1 / samples, 0)


def _crop_samples(ends: Tensor, bins: int, side: int, rule: int) -> tuple[Tensor, Tensor]:
    """(r, bins, 1) of positions along one axis, and of weights."""
    near, far = ends[:, 0, None, None], ends[:, 1, None, None]
    if bins == 1:
        at = (near + far) * (side - 1) / 2
    else:
        index = torch.arange(bins, device=ends.device, dtype=ends.dtype)[:, None]
        at = (near * (bins - 1 - index) + far * index) * (side - 1) / ends.new_tensor(bins - 1)
    inside = (at >= 0) & (at <= side - 1)
    return (at + 0.5).floor() if rule == Rule.CROP_NEAREST else at, inside.to(at.dtype)


def _linear_taps(at: Tensor, weight: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Share each sample's weight between the pixels on either side of it."""
    at = at.nan_to_num(0).clamp(0, side - 1)
    share = at - at.floor()
    pixels = torch.cat([at.floor(), at.ceil()], -1).long().clamp(max=side - 1)
    return pixels, torch.cat([(1 - share) * weight, share * weight], -1)
