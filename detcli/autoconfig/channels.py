"""What a new model takes of its images: how many channels, and the usual range of each."""

import logging
from collections.abc import Sequence

import numpy as np

from detcli.config.hub import HubConfig
from detcli.config.model import MOST_CHANNELS, InputConfig, UsualRange
from detcli.config.schema import Config
from detcli.datasets.dataset import Dataset
from detcli.errors import FileError, UsageError
from detcli.media.channels import chosen_channels
from detcli.media.conversion import Conversion
from detcli.media.inspection import COLOUR
from detcli.media.stretch import usual_range

log = logging.getLogger(__name__)

_MOST_MEASURED, _MOST_MEASURED_PIXELS = 48, 100e6
_STEM = "backbone.stem"
_PICK = "Pick some, as in --set 'model.input.channels=[1,2,3]'."


def resolve_channels(config: Config, dataset: Dataset, others: Sequence[Dataset] = ()) -> Config:
    """Record the training images' channels and range, and check that the `others` have them too."""
    given = config.model.input
    counts = _channel_counts(dataset, given)
    count = len(given.channels) if given.channels else _channel_count(dataset, counts)
    if isinstance(config.model, HubConfig) and count not in (None, 1, 3):
        raise UsageError(f"A hub model takes 1 or 3 channels, and not {count}. {_PICK}")
    input = given.replace(channel_count=count)
    _check_channels(dataset, counts, input)
    for other in others:
        _check_channels(other, _channel_counts(other, input), input)
    if count != given.channel_count or not given.usual_ranges:
        input = input.replace(usual_ranges=_usual_ranges(dataset, input))
    train = config.train
    if input.channels:
        log.info("The model takes the channels numbered %s", ", ".join(map(str, input.channels)))
    elif not input.takes_pictures:
        log.info("The model takes all %d channels of the images", count)
    if input.network_channels != 3:  # Its first layer has not seen such images yet.
        train = train.replace(freeze=tuple(name for name in train.freeze if name != _STEM))
    return config.replace(model=config.model.replace(input=input), train=train)


def _channel_count(dataset: Dataset, counts: list[int]) -> int | None:
    """The commonest number of channels, or None for photos, some of which may be grey."""
    if len(set(counts)) > 1 and set(counts) <= {COLOUR, 1, 3}:
        return None
    count = int(np.bincount(counts).argmax())
    if count > MOST_CHANNELS:
        cause = f"has {count} channels, and a model takes at most {MOST_CHANNELS}. {_PICK}"
        raise FileError(dataset.path(counts.index(count)), cause, "wrong-channels")
    return count or None


def _channel_counts(dataset: Dataset, input: InputConfig) -> list[int]:
    """Each image's. Pages that were counted as channels are none once they are projected."""
    counts = dataset.images.channel_counts.tolist()
    if not input.projection:
        return counts
    return [n if n < 2 else dataset.raster(i, input).channel_count for i, n in enumerate(counts)]


def _check_channels(dataset: Dataset, counts: list[int], input: InputConfig) -> None:
    first_of_each = np.unique(counts, return_index=True)
    for count, image in zip(*(column.tolist() for column in first_of_each), strict=True):
        chosen_channels(count or 3, count == COLOUR, input, dataset.path(image))


def _usual_ranges(dataset: Dataset, input: InputConfig) -> tuple[UsualRange, ...] | None:
    """Measure a sample of the images that have objects, and more than 8 bits."""
    deep = np.flatnonzero(dataset.images.is_deep & (dataset.object_counts() > 0))
    if input.value_range or not len(deep):
        return None
    affordable = _MOST_MEASURED_PIXELS / dataset.images.sizes[deep].prod(1).mean()
    sample = np.random.default_rng(0).permutation(deep)[: int(min(affordable + 1, _MOST_MEASURED))]
    unmeasured = input.replace(usual_ranges=None)
    levels = [
        Conversion(dataset.raster(image, input), unmeasured, dataset.path(image)).levels(
            without_specks=True
        )
        for image in sample.tolist()
    ]
    if input.takes_pictures:
        return (usual_range([own for image in levels for own in image]),)
    return tuple(map(usual_range, zip(*levels, strict=True)))
