"""Coding, clipping and filtering boxes, in plain PyTorch.

`pixel_offset` selects the legacy convention, in which a box includes its last pixel: its sides are
x2 - x1 + 1, and it is clipped to size - 1.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from detcli.ops.arguments import check_boxes, check_shape, geometry_type, upload

_LARGEST_LOG_SIZE = math.log(1000 / 16)

ImageSize = Sequence[float] | Tensor


class BoxCoder:
    """Between boxes and their deltas from anchors. All are (..., 4), with shapes that broadcast.

    The deltas are dx / w, dy / h, log(w' / w) and log(h' / h), divided by `variances`: four
    numbers, or (N, 4) with a row for each anchor.
    """

    def __init__(
        self, variances: Sequence[float] | Tensor = (1, 1, 1, 1), pixel_offset: bool = False
    ) -> None:
        _check_last_axis("variances", torch.as_tensor(variances))
        self.variances, self.pixel_offset = variances, pixel_offset

    def encode(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        dtype = geometry_type(boxes, anchors)
        centres, sizes = self._centres_and_sizes("boxes", boxes.to(dtype))
        anchor_centres, anchor_sizes = self._centres_and_sizes("anchors", anchors.to(dtype))
        shifts, ratios = (centres - anchor_centres) / anchor_sizes, sizes / anchor_sizes
        return torch.cat([shifts, ratios.log()], -1) / self._variances_like(shifts)

    def decode(self, deltas: Tensor, anchors: Tensor) -> Tensor:
        """A side grows by a factor of at most 1000 / 16."""
        _check_last_axis("deltas", deltas)
        dtype = geometry_type(deltas, anchors)
        anchor_centres, anchor_sizes = self._centres_and_sizes("anchors", anchors.to(dtype))
        deltas = deltas.to(dtype) * self._variances_like(anchor_sizes)
        centres = anchor_centres + deltas[..., :2] * anchor_sizes
        halves = anchor_sizes * deltas[..., 2:].clamp(max=_LARGEST_LOG_SIZE).exp() / 2
        return torch.cat([centres - halves, centres + halves - int(self.pixel_offset)], -1)

    def _centres_and_sizes(self, name: str, boxes: Tensor) -> tuple[Tensor, Tensor]:
        _check_last_axis(name, boxes)
        sizes = boxes[..., 2:] - boxes[..., :2] + int(self.pixel_offset)
        return boxes[..., :2] + sizes / 2, sizes

    def _variances_like(self, tensor: Tensor) -> Tensor:
        return upload(torch.as_tensor(self.variances, dtype=tensor.dtype), tensor.device)


def clip_boxes(boxes: Tensor, image_size: ImageSize, pixel_offset: bool = False) -> Tensor:
    """Clip boxes (..., 4) to an image of height, width."""
    _check_last_axis("boxes", boxes)
    boxes = boxes.to(geometry_type(boxes)) if boxes.is_floating_point() else boxes
    return clip_to(boxes, as_size(image_size, boxes.dtype, boxes.device), pixel_offset)


def clip_to(boxes: Tensor, sizes: Tensor, pixel_offset: bool = False) -> Tensor:
    """`clip_boxes` where each box has its own image: `sizes` is (..., 2), and broadcasts."""
    limits = sizes.flip(-1).to(boxes.dtype) - int(pixel_offset)
    return torch.minimum(boxes, torch.cat([limits, limits], -1)).clamp(min=0)


def filter_boxes(
    boxes: Tensor,
    min_size: float,
    image_size: ImageSize,
    scale: float = 1.0,
    pixel_offset: bool = False,
) -> Tensor:
    """The indices of the boxes (N, 4) with both sides at least `min_size`.

    With `pixel_offset`, `min_size` is at least 1, a side counts as (x2 - x1) / scale + 1, and the
    centre must not lie beyond the image of height, width. Without it those two are not used.
    """
    check_boxes("boxes", boxes)
    boxes = boxes.to(geometry_type(boxes))
    size = as_size(image_size, boxes.dtype, boxes.device) if pixel_offset else None
    return torch.nonzero(are_large(boxes, min_size, size, scale, pixel_offset))[:, 0]


def are_large(
    boxes: Tensor, min_size: float, sizes: Tensor | None, scale: float, pixel_offset: bool
) -> Tensor:
    """Which boxes (..., 4) `filter_boxes` keeps. `sizes` is (..., 2), and broadcasts."""
    sides = boxes[..., 2:] - boxes[..., :2]
    if pixel_offset:
        assert sizes is not None
        inside = boxes[..., :2] + (sides + 1) / 2 <= sizes.flip(-1)
        passes = (sides / scale + 1 >= max(min_size, 1)) & inside
    else:
        passes = sides >= min_size
    return passes[..., 0] & passes[..., 1]


def as_size(image_size: ImageSize, dtype: torch.dtype, device: torch.device) -> Tensor:
    """(2,) of height and width."""
    size = torch.as_tensor(image_size, dtype=dtype, device=device)
    check_shape("image_size", size, 2)
    return size


def _check_last_axis(name: str, boxes: Tensor) -> None:
    if boxes.shape[-1:] != (4,):
        raise ValueError(f"{name} must have shape (..., 4), not {tuple(boxes.shape)}")
