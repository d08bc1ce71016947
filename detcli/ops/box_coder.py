"""Encoding boxes as deltas from anchors, and decoding them again."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from detcli.ops.arguments import check_last_axis, geometry_dtype, upload

_LARGEST_LOG_SIZE = math.log(1000 / 16)


class BoxCoder:
    """Converts between boxes and deltas from anchors. All are (..., 4), and broadcast.

    The deltas are dx / w, dy / h, log(w' / w) and log(h' / h), divided by `variances`: four
    numbers, or (N, 4) with a row for each anchor. `pixel_offset` is as in `boxes.py`.
    """

    def __init__(
        self, variances: Sequence[float] | Tensor = (1, 1, 1, 1), pixel_offset: bool = False
    ) -> None:
        check_last_axis("variances", torch.as_tensor(variances))
        self.variances, self.pixel_offset = variances, pixel_offset

    def encode(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        dtype = geometry_dtype(boxes, anchors)
        centres, sizes = self._centres_and_sizes("boxes", boxes.to(dtype))
        anchor_centres, anchor_sizes = self._centres_and_sizes("anchors", anchors.to(dtype))
        shifts, ratios = (centres - anchor_centres) / anchor_sizes, sizes / anchor_sizes
        return torch.cat([shifts, ratios.log()], -1) / self._variances_like(shifts)

    def decode(self, deltas: Tensor, anchors: Tensor) -> Tensor:
        """Apply deltas to anchors. A side grows by a factor of at most 1000 / 16."""
        check_last_axis("deltas", deltas)
        dtype = geometry_dtype(deltas, anchors)
        anchor_centres, anchor_sizes = self._centres_and_sizes("anchors", anchors.to(dtype))
        deltas = deltas.to(dtype) * self._variances_like(anchor_sizes)
        centres = anchor_centres + deltas[..., :2] * anchor_sizes
        halves = anchor_sizes * deltas[..., 2:].clamp(max=_LARGEST_LOG_SIZE).exp() / 2
        return torch.cat([centres - halves, centres + halves - int(self.pixel_offset)], -1)

    def _centres_and_sizes(self, name: str, boxes: Tensor) -> tuple[Tensor, Tensor]:
        check_last_axis(name, boxes)
        sizes = boxes[..., 2:] - boxes[..., :2] + int(self.pixel_offset)
        return boxes[..., :2] + sizes / 2, sizes

    def _variances_like(self, tensor: Tensor) -> Tensor:
        return upload(torch.as_tensor(self.variances, dtype=tensor.dtype), tensor.device)
