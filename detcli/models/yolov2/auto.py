"""YOLOv2's `auto` settings, worked out from the training set."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from detcli.config.section import settled
from detcli.config.yolov2 import DarknetConfig, YoloConfig
from detcli.data.dataset import Dataset
from detcli.models.backbones.darknet import grid_size
from detcli.models.survey import object_sizes, small_object_scale
from detcli.models.yolov2.targets import shape_iou

# Where nearly all objects are this many pixels across, a coarser grid serves.
_LARGE_OBJECT = 48


def settle(config: YoloConfig, dataset: Dataset) -> YoloConfig:
    input, backbone, stride = config.input, config.backbone, config.stride
    cell_size: Any
    if isinstance(backbone, DarknetConfig):
        size, stride = settled(input.size), None
        cell_size = np.divide(size, grid_size(backbone.layers, size))
    else:
        if stride in ("auto", None):
            stride = 16 if small_object_scale(dataset, input) >= _LARGE_OBJECT else 8
        cell_size = stride
    anchors = config.anchors
    if anchors == "auto":
        fitted = fit_anchors(*object_sizes(dataset, input), config.anchor_count) / cell_size
        anchors = tuple((w, h) for w, h in fitted.round(3).clip(0.001).tolist())
    changes = {"stride": stride, "anchors": anchors}
    return config.model_copy(update=changes)


def fit_anchors(sizes: NDArray[Any], weights: NDArray[Any], count: int) -> NDArray[np.float64]:
    """k-means on sizes (M, 2) with 1 - IoU as the distance. Gives (count, 2), smallest first."""
    random = np.random.default_rng(0)
    sample = torch.from_numpy(sizes[random.choice(len(sizes), 3000, p=weights)])
    starts = (sample[random.choice(len(sample), count)] for _ in range(5))
    best = max(
        (_k_means(sample, start) for start in starts),
        key=lambda anchors: shape_iou(sample, anchors).amax(1).mean().item(),
    )
    return best[best.prod(1).argsort(stable=True)].numpy()


def _k_means(sizes: torch.Tensor, anchors: torch.Tensor) -> torch.Tensor:
    for _ in range(30):
        fit, nearest = shape_iou(sizes, anchors).max(1)
        # The mean of logarithms, since IoU depends on ratios. An idle anchor takes the worst fit.
        anchors = torch.stack(
            [
                members.log().mean(0).exp() if len(members) else sizes[fit.argmin()]
                for members in (sizes[nearest == anchor] for anchor in range(len(anchors)))
            ]
        )
    return anchors
