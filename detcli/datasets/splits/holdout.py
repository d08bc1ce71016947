"""Setting images aside for validation, where a dataset has no split for it."""

import logging
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detcli.config.data import DataConfig
from detcli.datasets.dataset import Dataset
from detcli.datasets.splits.record import DataRecord
from detcli.errors import UsageError

log = logging.getLogger(__name__)


def hold_out(
    dataset: Dataset, config: DataConfig, record: DataRecord, place: Path
) -> tuple[Dataset, Dataset]:
    """Split a dataset into images to train on and images to validate on. No seed changes which.

    A run's `record` keeps each image on its side, and new images go to training.
    """
    if record.is_split_lost:
        raise UsageError(
            f"The run has lost its record of which images of {place} it held out. Restore its "
            "split.csv and state.safetensors, or name other images with --data."
        )
    if (np.diff(dataset.starts) > 0).sum() < 2:
        raise UsageError(
            f"{place} has fewer than two images with objects, so none can be held out for "
            "validation. Label more, or name a validation set with --val."
        )
    is_held = held_out(dataset, config.val_share)
    if record.rows:
        was_trained, was_held = record.sides(dataset)
        # Where one recorded name fits images on both sides, the draw tells them apart.
        is_held = was_held & (is_held | ~was_trained)
    log.info("No validation split: holding out %d of %d images", is_held.sum(), len(dataset))
    return dataset.subset(~is_held), dataset.subset(is_held)


def is_drawn(dataset: Dataset, share: float) -> NDArray[np.bool_]:
    """(N,). A photo's own bytes decide, so neither a new name nor more photos change the draw."""
    return dataset.images.digests < share * 2.0**64


def held_out(dataset: Dataset, share: float) -> NDArray[np.bool_]:
    """(N,): the photos that are drawn. In a tiny set one may change sides, so both have objects."""
    is_held, labelled = is_drawn(dataset, share), np.flatnonzero(np.diff(dataset.starts))
    if len(labelled) > 1:
        order = labelled[np.argsort(dataset.images.digests[labelled], kind="stable")]
        is_held[order[0]], is_held[order[-1]] = True, False
    return is_held
