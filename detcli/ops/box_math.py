"""Areas and overlaps of boxes, in plain PyTorch. They broadcast, and gradients flow through."""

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


def pairwise_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """(N, M) for boxes (N, 4) and (M, 4). A box that is not finite overlaps nothing."""
    boxes1, boxes2 = (b.where(b.isfinite().all(1, keepdim=True), 0) for b in (boxes1, boxes2))
    return paired_iou(boxes1[:, None], boxes2[None])


def gather_boxes(boxes: Tensor, indices: Tensor) -> Tensor:
    """(N, S, 4): from each image's boxes (N, B, 4), those at its indices (N, S)."""
    return boxes.gather(1, indices[..., None].expand(-1, -1, 4))
