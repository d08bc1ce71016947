"""Whether a config's settings, given or worked out, suit the objects."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detcli.autoconfig.directions import TURNING_KEYS, changed_by
from detcli.autoconfig.statistics import DatasetStatistics
from detcli.config.augment import AugmentConfig
from detcli.config.model import InputSpec
from detcli.config.section import is_auto
from detcli.datasets.checks.problems import Problems
from detcli.datasets.dataset import Dataset
from detcli.errors import join_names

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


def check_flips(
    classes: Sequence[str], augment: AugmentConfig, place: Path, problems: Problems
) -> None:
    """Warn of a flip or turn that is set though it changes some class. `auto` is never one."""
    for key in TURNING_KEYS:
        chance = getattr(augment, key)
        if chance and not is_auto(chance) and (names := changed_by(key, classes)):
            message = (
                f"training mirrors or turns images, which teaches the model to confuse "
                f"{join_names(names, 3)}. Pass --set augment.{key}=0."
            )
            problems.warn("mirrored-classes", place, message)
