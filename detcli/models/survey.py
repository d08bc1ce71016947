"""What a training set says about the size of its images and objects, for the `auto` settings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli.config.model import InputConfig
from detcli.data.dataset import Dataset
from detcli.data.geometry import ALIGNMENT, aligned, scales_to_input

# The input is as small as leaves the smaller objects this many pixels across, within these bounds
# on the root of its area. Below one a ResNet sees too little; above the other, steps are too few.
SMALL_OBJECT_PIXELS = 13.5
SMALLEST_INPUT, LARGEST_INPUT = 224, 640
SMALLEST_INPUT_WITH_MASKS = 320  # An outline has finer parts than a box.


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


def settle_input(input: InputConfig, dataset: Dataset) -> InputConfig:
    """An input with the images' usual shape, and no more pixels than the objects need."""
    if input.size != "auto":
        return input
    if input.crop:
        return input.model_copy(update={"size": (aligned(input.crop),) * 2})
    sides = dataset.images.sizes[:, ::-1]
    if input.resize in ("fit", "torchvision"):  # These turn the input with each image.
        sides = np.sort(sides, axis=1)[:, ::-1]
    aspect = np.median(sides[:, 0] / sides[:, 1]).clip(1 / 16, 16)
    shape = np.sqrt([aspect, 1 / aspect])

    def with_side(side: float) -> InputConfig:
        # The short side is rounded first, and the long one keeps the aspect.
        cells = shape / shape.min() * max(round(side * shape.min() / ALIGNMENT), 1)
        width, height = (ALIGNMENT * np.ceil(cells - 0.25)).astype(int).tolist()
        return input.model_copy(update={"size": (width, height)})

    needed = 640 * SMALL_OBJECT_PIXELS / small_object_scale(dataset, with_side(640))
    native = np.median(np.sqrt(sides.prod(1)))
    smallest = SMALLEST_INPUT_WITH_MASKS if dataset.has_masks else SMALLEST_INPUT
    return with_side(min(np.clip(needed, smallest, LARGEST_INPUT), 2 * native))
