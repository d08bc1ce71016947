"""From a region proposal network's outputs to proposals."""

from collections.abc import Sequence

import torch
from torch import Tensor

from detcli.ops.arguments import check_shape
from detcli.ops.boxes import BoxCoder, ImageSize, clip_boxes, filter_boxes
from detcli.ops.suppression import batched_nms


def generate_proposals(
    scores: Sequence[Tensor],
    deltas: Sequence[Tensor],
    anchors: Sequence[Tensor],
    image_size: ImageSize,
    *,
    pre_nms: int = 1000,
    post_nms: int = 1000,
    iou_threshold: float = 0.7,
    min_size: float = 1e-3,
    scale: float = 1.0,
    coder: BoxCoder | None = None,
) -> tuple[Tensor, Tensor]:
    """One image's proposals (P, 4) and their scores (P,), best first.

    For each pyramid level there are scores (A,), deltas (A, 4) and anchors (A, 4). A level's best
    `pre_nms` are decoded, clipped, filtered and put through NMS, and of all levels the best
    `post_nms` are kept. Variances for each anchor cover the levels one after another.
    """
    if not 0 < len(scores) == len(deltas) == len(anchors):
        raise ValueError("scores, deltas and anchors must each hold one tensor for every level")
    coder = coder or BoxCoder()
    best, levels, first = [], [], 0
    for level, (level_scores, level_deltas, level_anchors) in enumerate(
        zip(scores, deltas, anchors, strict=True)
    ):
        check_shape("scores", level_scores, "A")
        count = level_scores.shape[0]
        check_shape("deltas", level_deltas, count, 4)
        check_shape("anchors", level_anchors, count, 4)
        # NaN would rank first. A stable sort settles ties alike on every device and in ONNX.
        ranked = level_scores.masked_fill(level_scores.isnan(), -torch.inf)
        best.append(ranked.argsort(descending=True, stable=True)[:pre_nms] + first)
        levels.append(torch.full_like(best[-1], level))
        first += count
    chosen = torch.cat(best)

    if (variances := torch.as_tensor(coder.variances, device=chosen.device)).dim() > 1:
        coder = BoxCoder(variances[chosen], coder.pixel_offset)
    boxes = coder.decode(torch.cat(list(deltas))[chosen], torch.cat(list(anchors))[chosen])
    boxes = clip_boxes(boxes, image_size, coder.pixel_offset)
    large = filter_boxes(boxes, min_size, image_size, scale, coder.pixel_offset)
    boxes, box_scores = boxes[large], torch.cat(list(scores))[chosen][large]
    extended = torch.cat([boxes[:, :2], boxes[:, 2:] + int(coder.pixel_offset)], 1)
    kept = batched_nms(extended, box_scores, torch.cat(levels)[large], iou_threshold)[:post_nms]
    return boxes[kept], box_scores[kept]
