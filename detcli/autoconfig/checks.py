"""Whether the input that a config has, given or worked out, suits the objects."""

from pathlib import Path

import numpy as np

from detcli.autoconfig.statistics import DatasetStatistics
from detcli.config.model import InputSpec
from detcli.datasets.dataset import Dataset
from detcli.datasets.problems import Problems

# No model has a grid finer than this many pixels, so a thinner object is seldom found.
_SMALLEST_SIDE = 4


def check_object_sizes(dataset: Dataset, input: InputSpec, place: Path, problems: Problems) -> None:
    """Warn of objects that all but vanish when their image is resized for the network."""
    data = DatasetStatistics.of(dataset)
    is_small = data.sizes_in(input).min(1, initial=np.inf) < _SMALLEST_SIDE
    if is_small.any():
        first = dataset.path(data.object_images[is_small][0])
        message = (
            f"{is_small.sum()} of {len(is_small)} objects have a side under {_SMALLEST_SIDE} "
            f"pixels in the network's input, first in {first.name}, and will seldom be found. If "
            "they matter, raise model.input.size or set model.input.crop."
        )
        problems.warn("objects-too-small", place, message)
