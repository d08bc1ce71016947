"""What a training set says about the size of its objects, for the `auto` settings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli.config.model import InputConfig
from detcli.data.dataset import Dataset
from detcli.data.geometry import scales_to_input


def object_sizes(dataset: Dataset, input: InputConfig) -> tuple[NDArray[Any], NDArray[Any]]:
    """The objects' widths and heights in the input, (M, 2), and weights (M,) that add up to 1.

    The weights let each class count alike, as it does in AP.
    """
    real = ~dataset.objects.crowd
    boxes, labels = dataset.objects.boxes[real], dataset.objects.labels[real]
    scales = scales_to_input(dataset.images.sizes, input)[dataset.owners[real]]
    # A class of a handful of objects is too little evidence to count in full.
    weights = 1 / dataset.class_counts()[labels].clip(min=20)
    return (boxes[:, 2:] - boxes[:, :2]) * scales, weights / weights.sum()


def object_scale(dataset: Dataset, input: InputConfig, quantile: float) -> float:
    """A quantile of the root of the objects' areas, in the input's pixels."""
    sizes, weights = object_sizes(dataset, input)
    scales = np.sqrt(sizes.prod(1))
    return float(np.quantile(scales, quantile, weights=weights, method="inverted_cdf"))


def small_object_scale(dataset: Dataset, input: InputConfig) -> float:
    """The size that nine objects in ten exceed, which the input and the grid must serve."""
    return object_scale(dataset, input, 0.1)
