"""How many pixels the network gets to see: `model.input.size` and `augment.patchwork` on `auto`."""

import math

import numpy as np

from detcli.config.model import InputConfig
from detcli.config.schema import Config
from detcli.config.section import settled
from detcli.data.dataset import Dataset
from detcli.data.geometry import ALIGNMENT, aligned
from detcli.models.survey import object_sizes, small_object_scale

# The smaller objects need the first of these many pixels across, and gain up to the second.
_NEEDED_PIXELS, _AMPLE_PIXELS = 13.5, 22
# Bounds on the root of the input's area. Below, a ResNet sees too little; above, steps are too few.
_SMALLEST, _LARGEST = 224, 640
_SMALLEST_WITH_MASKS = 320  # An outline has finer parts than a box.
_LARGEST_FOR_PATCHWORK = 800  # Here it is the cache and validation that pay.

# Past this many epochs a small set is learnt by heart, and time is better spent on pixels.
_ENOUGH_EPOCHS = 40
# What two cores train on, without and with masks. Being fixed, it gives one model on any machine.
_PIXELS_PER_MINUTE, _PIXELS_PER_MINUTE_WITH_MASKS = 60e6, 45e6

_SMALLEST_PATCHWORK = 256


def settle_input(config: Config, dataset: Dataset) -> Config:
    input, patchwork = config.model.input, config.augment.patchwork
    if input.size == "auto" and input.crop:
        input = input.model_copy(update={"size": (aligned(input.crop),) * 2})
    elif input.size == "auto":
        input = _sized_input(config, dataset)
    if patchwork == "auto":
        patchwork = _patchwork_side(input, dataset)
    changes = {
        "model": config.model.model_copy(update={"input": input}),
        "augment": config.augment.model_copy(update={"patchwork": patchwork}),
    }
    return config.model_copy(update=changes)


def _sized_input(config: Config, dataset: Dataset) -> InputConfig:
    """The pixels that the objects need, and more where those take no steps that the run needs."""
    input, patchwork = config.model.input, config.augment.patchwork
    one_pixel = _LARGEST / small_object_scale(dataset, _shaped(input, dataset, _LARGEST))
    needed, ample = _NEEDED_PIXELS * one_pixel, _AMPLE_PIXELS * one_pixel
    smallest = _SMALLEST_WITH_MASKS if dataset.has_masks else _SMALLEST
    native = np.median(np.sqrt(dataset.images.sizes.prod(1)))

    def bounded(side: float, largest: int) -> InputConfig:
        return _shaped(input, dataset, min(max(side, smallest), largest, 2 * native))

    detailed = bounded(ample, _LARGEST_FOR_PATCHWORK)
    if _patchwork_side(detailed, dataset) if patchwork == "auto" else patchwork:
        return detailed
    rate = _PIXELS_PER_MINUTE_WITH_MASKS if dataset.has_masks else _PIXELS_PER_MINUTE
    affordable = math.sqrt((config.train.minutes or 0) * rate / (_ENOUGH_EPOCHS * len(dataset)))
    return bounded(min(max(affordable, needed), ample), _LARGEST)


def _shaped(input: InputConfig, dataset: Dataset, side: float) -> InputConfig:
    """The input with the images' usual shape, and about the area of a square of `side`."""
    sides = dataset.images.sizes[:, ::-1]
    if input.resize in ("fit", "torchvision"):  # These turn the input with each image.
        sides = np.sort(sides, axis=1)[:, ::-1]
    aspect = np.median(sides[:, 0] / sides[:, 1]).clip(1 / 16, 16)
    shape = np.sqrt([aspect, 1 / aspect])
    # The short side is rounded first, and the long one keeps the aspect.
    cells = shape / shape.min() * max(round(side * shape.min() / ALIGNMENT), 1)
    width, height = (ALIGNMENT * np.ceil(cells - 0.25)).astype(int).tolist()
    return input.model_copy(update={"size": (width, height)})


def _patchwork_side(input: InputConfig, dataset: Dataset) -> int | None:
    """Room in each piece for twice a large object, if that takes at most half the input's area."""
    sizes, weights = object_sizes(dataset, input)
    large = np.quantile(sizes.max(1), 0.98, weights=weights, method="inverted_cdf")
    side = aligned(max(math.ceil(4 * large), _SMALLEST_PATCHWORK))
    return side if 2 * side**2 <= math.prod(settled(input.size)) else None
