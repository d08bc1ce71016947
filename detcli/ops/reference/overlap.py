import torch
from torch import Tensor


def box_area(boxes: Tensor) -> Tensor:
    """(...,) from (..., 4). A box with a reversed corner has none."""
    sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def intersection(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The shared area of boxes (..., 4) whose shapes broadcast."""
    near = torch.maximum(boxes1[..., :2], boxes2[..., :2])
    sides = (torch.minimum(boxes1[..., 2:], boxes2[..., 2:]) - near).clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def paired_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The IoU of boxes (..., 4) whose shapes broadcast."""
    overlap = intersection(boxes1, boxes2)
    union = box_area(boxes1) + box_area(boxes2) - overlap
    return (overlap / union.where(union > 0, 1)).nan_to_num(0, 0, 0)


def box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    boxes1, boxes2 = (b.where(b.isfinite().all(1, keepdim=True), 0) for b in (boxes1, boxes2))
    return paired_iou(boxes1[:, None], boxes2[None])


def match_boxes(anchors: Tensor, objects: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A few objects at a time, so that the whole matrix is never held."""
    ious = anchors.new_zeros(len(anchors))
    indices, is_best = torch.full_like(ious, -1, dtype=torch.int64), ious > 0
    step = (1 << 22) // (len(anchors) + 1) + 1
    for first in range(0, len(objects) if len(anchors) else 0, step):
        matrix = box_iou(objects[first : first + step], anchors)
        best, rows = matrix.max(0)
        indices, ious = torch.where(best > ious, first + rows, indices), torch.maximum(best, ious)
        is_best |= ((matrix == matrix.amax(1, keepdim=True)) & (matrix > 0)).any(0)
    return ious, indices, is_best
