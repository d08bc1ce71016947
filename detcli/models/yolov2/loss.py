"""The region loss. A "square" is half the squared error, whose gradient is Darknet's delta."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from detcli.config.yolov2 import RegionLossConfig
from detcli.models.interface import Target
from detcli.models.yolov2.region import Region
from detcli.models.yolov2.targets import Matches, build_targets
from detcli.ops.box_math import box_area, paired_iou
from detcli.ops.overlap import in_crowd, match_boxes


def region_loss(
    region: Region,
    targets: Sequence[Target],
    anchors: Tensor,
    cell_size: Tensor,
    config: RegionLossConfig,
    neighbours: bool,
) -> dict[str, Tensor]:
    """`cell_size` is (4,): a cell's width, height, width and height in the input's pixels."""
    count, _, rows, columns = region.objectness.shape
    matches = build_targets(
        torch.cat([target.objects.boxes for target in targets]) / cell_size,
        torch.cat([target.objects.labels for target in targets]),
        torch.cat([torch.full_like(t.objects.labels, i) for i, t in enumerate(targets)]),
        anchors,
        (rows, columns),
        config,
        neighbours,
    )
    slots, images = matches.slots, matches.slots[0]
    image_weights = anchors.new_full((count,), 1 / count)
    if config.average == "match":
        matched = anchors.new_zeros(count).index_add_(0, images, anchors.new_ones(len(images)))
        image_weights /= matched.clamp(min=1)
    weights = torch.cat([t.weights for t in targets])[matches.objects] * image_weights[images]
    unmatched = image_weights[:, None, None, None].expand_as(region.objectness).clone()
    unmatched[slots] = 0

    predicted = region.boxes[slots]
    if config.box == "ciou":
        box = 1 - complete_iou(predicted, matches.boxes)
    else:
        box = _box_squares(region, matches) * (2 - box_area(matches.boxes) / (rows * columns))
    iou = paired_iou(predicted.detach(), matches.boxes)
    found = _objectness(
        region.objectness[slots], iou if config.rescore else torch.ones_like(iou), config
    )
    background = _objectness(region.objectness, torch.zeros_like(unmatched), config)
    counted = unmatched * ~_ignored(region.boxes.detach() * cell_size, targets, config.ignore_iou)
    label = F.cross_entropy(region.classes[slots], matches.labels, reduction="none")

    losses = {
        "box": config.box_weight * (weights * box).sum(),
        "object": config.object_weight * (weights * found).sum(),
        "no_object": config.no_object_weight * (counted * background).sum(),
        "class": config.class_weight * (weights * label).sum(),
    }
    if config.warmup_images:
        warming = anchors.new_tensor([target.number < config.warmup_images for target in targets])
        stray = (_square(region.offsets - 0.5) + _square(region.log_sizes)).sum(-1)
        losses["warmup"] = (
            config.warmup_weight * (unmatched * stray).sum((1, 2, 3)).mul(warming).sum()
        )
    return losses


def _square(error: Tensor) -> Tensor:
    return error.square() / 2


def _box_squares(region: Region, matches: Matches) -> Tensor:
    """(M,)."""
    near, far = matches.boxes[:, :2], matches.boxes[:, 2:]
    _, _, row, column = matches.slots
    offsets = (near + far) / 2 - torch.stack([column, row], 1)
    log_sizes = ((far - near) / matches.anchors).log()
    errors = [region.offsets[matches.slots] - offsets, region.log_sizes[matches.slots] - log_sizes]
    return _square(torch.cat(errors, 1)).sum(1)


def _objectness(logits: Tensor, wanted: Tensor, config: RegionLossConfig) -> Tensor:
    if config.objectness == "bce":
        return F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    return _square(logits.sigmoid() - wanted)


def _ignored(boxes: Tensor, targets: Sequence[Target], ignore_iou: float) -> Tensor:
    """(N, A, H, W): the predictions that lie on an object or in a crowd, matched or not."""
    ignored = [
        (match_boxes(predicted, target.objects.boxes)[0] > ignore_iou)
        | in_crowd(predicted, target.crowds)
        for predicted, target in zip(boxes.flatten(1, 3), targets, strict=True)
    ]
    return torch.stack(ignored).view(boxes.shape[:4])


def complete_iou(boxes: Tensor, truth: Tensor) -> Tensor:
    """(M,): the IoU, less terms for distance and aspect (Zheng et al., 2020)."""
    iou = paired_iou(boxes, truth)
    hull = torch.maximum(boxes[:, 2:], truth[:, 2:]) - torch.minimum(boxes[:, :2], truth[:, :2])
    gap = (boxes[:, :2] + boxes[:, 2:] - truth[:, :2] - truth[:, 2:]) / 2
    slopes = [torch.atan2(b[:, 2] - b[:, 0], b[:, 3] - b[:, 1] + 1e-9) for b in (boxes, truth)]
    aspect = 4 / math.pi**2 * (slopes[0] - slopes[1]).square()
    balance = (aspect / (1 - iou + aspect + 1e-7)).detach()
    return iou - gap.square().sum(1) / hull.square().sum(1) - balance * aspect
