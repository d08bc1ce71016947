"""Which anchors and proposals a step learns from."""

from typing import NamedTuple

import torch
from torch import Tensor

from detcli.models.interface import Target
from detcli.ops.overlap import in_crowd, match_boxes


class SampledBoxes(NamedTuple):
    """The anchors or proposals that one image trains on."""

    indices: Tensor  # (S,) of the boxes chosen, positives first, each kind in random order
    objects: Tensor  # (P,) the object of each positive

    @property
    def positives(self) -> Tensor:
        return self.indices[: len(self.objects)]


def sample_boxes(
    boxes: Tensor,
    target: Target,
    random: torch.Generator,
    *,
    count: int,
    positive_share: float,
    positive_iou: float,
    negative_iou: float,
    keep_best: bool,
) -> SampledBoxes:
    """Draw up to `count` of the boxes (B, 4). A box in a crowd is never a negative.

    With `keep_best`, the best boxes for each object are positive even below `positive_iou`.
    """
    ious, objects, is_best = match_boxes(boxes, target.objects.boxes)
    is_positive = (ious >= positive_iou) & (objects >= 0)
    if keep_best:
        is_positive |= is_best
    is_negative = (ious < negative_iou) & ~is_positive & ~in_crowd(boxes, target.crowds)
    positives = _draw(is_positive, int(count * positive_share), random)
    negatives = _draw(is_negative, count - len(positives), random)
    return SampledBoxes(torch.cat([positives, negatives]), objects[positives])


def _draw(eligible: Tensor, count: int, random: torch.Generator) -> Tensor:
    """The generator is the CPU's, so that a seed draws the same on every device."""
    candidates = torch.nonzero(eligible)[:, 0]
    return candidates[torch.randperm(len(candidates), generator=random)[:count].to(eligible.device)]


def mean_over_images(values: Tensor, counts: list[int]) -> Tensor:
    """The mean over images of the mean of each one's `counts` values. One with none gives 0."""
    shares = zip(values.split(counts), counts, strict=True)
    return torch.stack([own.sum() / max(count, 1) for own, count in shares]).mean()
