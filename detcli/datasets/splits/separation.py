"""Keeping a dataset's own splits apart, so that a score on one says something."""

import logging
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from detcli.config.data import DataConfig
from detcli.datasets.dataset import Dataset, concat_datasets
from detcli.datasets.splits.groups import find_groups, whole_groups
from detcli.datasets.splits.holdout import unfit_to_validate
from detcli.datasets.splits.overlap import twins_in
from detcli.datasets.splits.record import DataRecord, restore_sides
from detcli.errors import join_names

log = logging.getLogger(__name__)


def separate(
    train: Dataset, val: Dataset, config: DataConfig, record: DataRecord, learnt: Collection[int]
) -> tuple[Dataset, Dataset]:
    """Move to training what is unfit to validate on, and leave the copies of the rest out of it.

    An image that a run's `record` has stays on its side, whatever these rules say.
    """
    was_trained, was_held = record.sides(val)
    moves = was_trained & ~was_held
    if (is_new := ~(was_trained | was_held)).any():
        is_unfit = unfit_to_validate(val, config, learnt)
        if is_unfit.any():
            is_unfit = whole_groups(find_groups(val, config, 1), is_unfit)
        moves |= is_new & is_unfit
    if not val.subset(~moves).class_counts().any() and not record.rows:
        moves[:] = True
    if moves.any():
        train, val = concat_datasets([train, val.subset(moves)]), val.subset(~moves)
    train = train.subset(~left_out(train, val, "validation", config, record.sides(train)[0]))
    return restore_sides(train, val, record)


def left_out(
    train: Dataset, scored: Dataset, purpose: str, config: DataConfig, stays: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """(N,): the training images that have a copy, or one of their group, among the `scored`."""
    if stays.all() or not len(scored):
        return np.zeros(len(train), np.bool_)
    is_shared = (twins_in(train, scored, config) >= 0) & ~stays
    if not is_shared.any():
        return is_shared
    if not train.object_counts()[~is_shared].any():
        log.warning("The %s images repeat all the training images, so scores flatter.", purpose)
        return np.zeros(len(train), np.bool_)
    log.info(
        "Left %d images out of training, since the %s images include %s: %s",
        is_shared.sum(),
        purpose,
        "a copy of each, or one of its group" if config.group_by else "a copy of each",
        join_names([train.path(image).name for image in np.flatnonzero(is_shared).tolist()], 3),
    )
    return is_shared


def repeats_training(train: Dataset, val: Dataset, record: DataRecord) -> bool:
    """Whether a validation split is just the training split again, and so stands for none."""
    photos = set(train.images.digests.tolist())
    was_used_so = not record.names("train").isdisjoint(record.names("val"))
    return len(photos) > 2 and photos == set(val.images.digests.tolist()) and not was_used_so
