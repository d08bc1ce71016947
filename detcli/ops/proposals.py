"""From a region proposal network's outputs to proposals."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from detcli.ops.arguments import check_shape, geometry_dtype
from detcli.ops.box_coder import BoxCoder
from detcli.ops.boxes import ImageSize, as_size, clip_to, gather_boxes, is_large_enough
from detcli.ops.nms import nms_sorted

# A logit of -1 is a chance of 27%. A briefly trained RPN gives many real objects under 50%.
_LIKELY = -1


class Proposals(NamedTuple):
    """P slots for each of N images, best first. An image may fill only its first few."""

    boxes: Tensor  # (N, P, 4)
    scores: Tensor  # (N, P)
    is_filled: Tensor  # (N, P)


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
    for level_scores, level_deltas, level_anchors in zip(scores, deltas, anchors, strict=True):
        check_shape("scores", level_scores, "A")
        check_shape("deltas", level_deltas, level_scores.shape[0], 4)
        check_shape("anchors", level_anchors, level_scores.shape[0], 4)
    boxes, best_scores, is_filled = batched_proposals(
        [level[None] for level in scores],
        [level[None] for level in deltas],
        anchors,
        as_size(image_size, geometry_dtype(*deltas, *anchors), anchors[0].device)[None],
        pre_nms=pre_nms,
        post_nms=post_nms,
        iou_threshold=iou_threshold,
        min_size=min_size,
        scale=scale,
        coder=coder,
    )
    filled = torch.nonzero(is_filled[0])[:, 0]
    return boxes[0][filled], best_scores[0][filled]


def batched_proposals(
    scores: Sequence[Tensor],
    deltas: Sequence[Tensor],
    anchors: Sequence[Tensor],
    image_sizes: Tensor,
    *,
    pre_nms: int,
    post_nms: int,
    iou_threshold: float,
    min_size: float = 1e-3,
    scale: float = 1.0,
    coder: BoxCoder | None = None,
    room: int = 1,
) -> Proposals:
    """`generate_proposals` for N images, with scores (N, A), deltas (N, A, 4) and sizes (N, 2).

    With more `room`, up to that many times `pre_nms` and `post_nms` are taken, as far as their
    scores, as logits, are likely.

    No shape here depends on a value, so the host never waits for a GPU.
    """
    coder = coder or BoxCoder()
    best_by_level, first = [], 0
    for level in scores:
        best_by_level.append(_top_k(level, level.isnan(), room * pre_nms) + first)
        first += level.shape[1]
    chosen = torch.cat(best_by_level, 1)
    chosen_scores = torch.cat(list(scores), 1).gather(1, chosen)

    variances = torch.as_tensor(coder.variances)
    if variances.dim() > 1:
        coder = BoxCoder(variances.to(chosen.device)[chosen], coder.pixel_offset)
    chosen_deltas = gather_boxes(torch.cat(list(deltas), 1), chosen)
    boxes = coder.decode(chosen_deltas, torch.cat(list(anchors))[chosen])
    sizes = image_sizes[:, None]
    boxes = clip_to(boxes, sizes, coder.pixel_offset)
    is_large = is_large_enough(boxes, min_size, sizes, scale, coder.pixel_offset)
    is_usable = is_large & ~chosen_scores.isnan()

    extended = torch.cat([boxes[..., :2], boxes[..., 2:] + int(coder.pixel_offset)], -1)
    counts = [best.shape[1] for best in best_by_level]
    if room > 1:
        by_level = [is_first_or_likely(own, pre_nms) for own in chosen_scores.split(counts, 1)]
        is_usable = is_usable & torch.cat(by_level, 1)
    levels = zip(extended.split(counts, 1), is_usable.split(counts, 1), strict=True)
    is_kept = torch.cat([nms_sorted(own, usable, iou_threshold) for own, usable in levels], 1)
    kept = _top_k(chosen_scores, ~is_kept, room * post_nms)
    kept_scores = chosen_scores.gather(1, kept)
    is_filled = is_kept.gather(1, kept) & is_first_or_likely(kept_scores, post_nms)
    return Proposals(gather_boxes(boxes, kept), kept_scores, is_filled)


def is_first_or_likely(logits: Tensor, count: int) -> Tensor:
    """Which of the falling logits (..., P) are among the first `count`, or may well be objects."""
    return (torch.arange(logits.shape[-1], device=logits.device) < count) | (logits > _LIKELY)


def _top_k(scores: Tensor, is_left_out: Tensor, count: int) -> Tensor:
    """The indices (N, count) of each row's best. A stable sort settles ties alike everywhere."""
    ranked = scores.masked_fill(is_left_out, -torch.inf)
    return ranked.argsort(dim=1, descending=True, stable=True)[:, :count]
