"""Whether a config's settings, given or worked out, suit the objects."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detcli.autoconfig.statistics import DatasetStatistics
from detcli.config.augment import AugmentConfig
from detcli.config.model import InputSpec
from detcli.config.section import is_auto
from detcli.datasets.checks.problems import Problems
from detcli.datasets.dataset import Dataset

# No model has a grid finer than this many pixels, so a thinner object is seldom found.
_SMALLEST_SIDE = 4
MIRRORED = {
    "flip": {"left": "right", "clockwise": "counterclockwise", "cw": "ccw", "west": "east"},
    "flip_vertical": {"up": "down", "top": "bottom", "upper": "lower", "north": "south"},
}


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
    """Warn of two classes whose names say that a mirror turns one into the other."""
    for key in MIRRORED:
        chance = getattr(augment, key)
        if not chance or is_auto(chance):  # `auto` never flips such classes.
            continue
        for name, twin in mirrored_classes(classes, key):
            message = (
                f"training mirrors images, which makes a {name} look like a {twin} and teaches "
                f"the model to confuse them. Pass --set augment.{key}=0."
            )
            problems.warn("mirrored-classes", place, message)


def mirrored_classes(classes: Sequence[str], key: str) -> list[tuple[str, str]]:
    """The pairs of classes that a flip swaps. `key` is one of `MIRRORED`."""
    # A capital starts a word too, as in TurnLeft.
    words = {
        name: re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\w", name.replace("_", " ")) for name in classes
    }
    by_words = {tuple(map(str.lower, own)): name for name, own in words.items()}
    twins = {
        name: by_words.get(tuple(MIRRORED[key].get(word, word) for word in own), name)
        for own, name in by_words.items()
    }
    return [(name, twin) for name, twin in twins.items() if twin != name]
