"""Matching without the compiled kernel."""

import torch
from torch import Tensor

from detcli.ops.boxes import pairwise_iou

_MOST_PAIRS = 1 << 22


def match_boxes(anchors: Tensor, objects: Tensor) -> tuple[Tensor, ...]:
    """Match anchors (N, A, 4) and objects (N, M, 4), one image at a time."""
    by_image = map(_match_one, anchors, objects)
    return tuple(torch.stack(column) for column in zip(*by_image, strict=True))


def _match_one(anchors: Tensor, objects: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Match one image, a few objects at a time so that the whole matrix is never held."""
    ious = anchors.new_zeros(len(anchors))
    indices, is_best = torch.full_like(ious, -1, dtype=torch.int64), ious > 0
    step = _MOST_PAIRS // (len(anchors) + 1) + 1
    for first in range(0, len(objects) if len(anchors) else 0, step):
        matrix = pairwise_iou(objects[first : first + step], anchors)
        best, rows = matrix.max(0)
        indices, ious = torch.where(best > ious, first + rows, indices), torch.maximum(best, ious)
        is_best |= ((matrix == matrix.amax(1, keepdim=True)) & (matrix > 0)).any(0)
    return ious, indices, is_best
