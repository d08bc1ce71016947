"""Setting images aside for validation, where a dataset has no split for it."""

import logging
from collections.abc import Collection
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detcli.config.data import DataConfig
from detcli.datasets.dataset import Dataset
from detcli.datasets.splits.drafts import untouched_drafts
from detcli.datasets.splits.groups import GroupTable, find_groups, whole_groups
from detcli.datasets.splits.leakage import was_seen
from detcli.datasets.splits.record import DataRecord
from detcli.errors import UsageError

log = logging.getLogger(__name__)

# For the sake of whole groups, the images that are held out may exceed their share by this factor.
_MOST_EXCESS = 4 / 3


def hold_out(
    dataset: Dataset,
    config: DataConfig,
    record: DataRecord,
    place: Path,
    learnt: Collection[int] = (),
    origins: NDArray[np.int64] | None = None,
) -> tuple[Dataset, Dataset]:
    """Split a dataset into images to train on and images to validate on. No seed changes which.

    A run's `record` keeps each image on its side, and new images go to training.
    """
    if record.is_split_lost:
        raise UsageError(
            f"The run has lost its record of which images of {place} it held out. Restore its "
            "split.csv and state.safetensors, or name other images with --data."
        )
    labelled = np.flatnonzero(np.diff(dataset.starts))
    drawn = record.draw(dataset.images.digests, labelled, config.val_share) if record.draw else None
    if record.rows:
        was_trained, was_held = record.sides(dataset)
        # Where one recorded name fits images on both sides, the draw tells them apart.
        is_held = was_held & (~was_trained if drawn is None else drawn | ~was_trained)
    elif drawn is not None:
        is_held = drawn
    elif config.val_share and len(labelled) < 2:
        raise UsageError(
            f"{place} has fewer than two images with objects, so none can be held out for "
            "validation. Label more, name a validation set with --val, or do without one by "
            "--set data.val_share=0."
        )
    else:
        is_held = held_out(dataset, config, learnt, origins)
    if is_held.any():
        log.info("No validation split: holding out %d of %d images", is_held.sum(), len(dataset))
    return dataset.subset(~is_held), dataset.subset(is_held)


def unfit_to_validate(
    dataset: Dataset, config: DataConfig, learnt: Collection[int]
) -> NDArray[np.bool_]:
    """(N,): the photos that the initial model has `learnt`, and drafts that nobody has edited."""
    is_learnt, is_draft = was_seen(dataset, learnt), untouched_drafts(dataset, config)
    if is_learnt.any():
        log.info("Not validating on %d photos that the initial model learnt.", is_learnt.sum())
    if is_draft.any():
        log.info("Not validating on %d drafts that nobody has edited.", is_draft.sum())
    return is_learnt | is_draft


def held_out(
    dataset: Dataset,
    config: DataConfig,
    learnt: Collection[int] = (),
    origins: NDArray[np.int64] | None = None,
) -> NDArray[np.bool_]:
    """(N,): whole groups, which make up about `data.val_share` of the images.

    Those with the lowest hashes are taken, so more photos change only the last few. `origins` says
    which of several joined datasets each image is from. Each gives its share in turn, so a later
    dataset changes nothing in an earlier one.
    """
    if not (config.val_share and len(dataset)):
        return np.zeros(len(dataset), np.bool_)
    groups = find_groups(dataset, config, config.val_share)
    table, totals = GroupTable(dataset, groups), dataset.class_counts()
    if len(table.sizes) < len(dataset):
        log.info(
            "The %d images form %d groups, such as copies of a photo or frames of a video. Each "
            "group stays on one side.",
            len(dataset),
            len(table.sizes),
        )
    # An earlier run on these photos held out the same ones, so they are the ones still unlearnt.
    draw = _Draw(table, totals)
    origins = np.zeros(len(dataset), np.int64) if origins is None else origins
    for origin in np.unique(origins):
        candidates = np.setdiff1d(groups[origins == origin], groups[origins < origin])
        draw.fill(candidates, config.val_share * (origins <= origin).sum())

    is_fit = ~whole_groups(groups, unfit_to_validate(dataset, config, learnt))
    if not is_fit.all():
        kept = groups[is_fit & draw.is_held[groups]]
        draw = _Draw(table, totals)
        for group in np.unique(kept).tolist():
            draw.take(group)
        draw.fill(groups[is_fit], config.val_share * is_fit.sum())
    return draw.is_held[groups] & draw.has_objects


class _Draw:
    """The groups that are held out so far. Training always keeps some objects of each class."""

    def __init__(self, table: GroupTable, class_counts: NDArray[np.int64]) -> None:
        self._table, self._left_to_train = table, class_counts.copy()
        self.is_held = np.zeros(len(table.sizes), np.bool_)
        self._images, self.has_objects = 0, False

    def fill(self, candidates: NDArray[np.int64], wanted: float) -> None:
        """Take groups from the `candidates` until about `wanted` images are held out."""
        table, target = self._table, max(round(wanted), 1)
        order = table.order[np.isin(table.order, candidates)].tolist()
        limit = _MOST_EXCESS * target
        if not self.has_objects:
            # There is no score without objects, so one such group is taken even if it is too large.
            labelled = [g for g in order if table.has_objects[g] and self._can_spare(g)]
            if labelled:
                self.take(min(labelled, key=lambda group: max(table.sizes[group], limit)))
        for group in order:
            if self._images >= target:
                break
            fits = self._images + table.sizes[group] <= limit
            if fits and not self.is_held[group] and self._can_spare(group):
                self.take(group)

    def take(self, group: int) -> None:
        labels, counts = self._table.objects(group)
        self._left_to_train[labels] -= counts
        self.is_held[group] = True
        self._images += self._table.sizes[group]
        self.has_objects |= len(labels) > 0

    def _can_spare(self, group: int) -> bool:
        labels, counts = self._table.objects(group)
        return bool((counts < self._left_to_train[labels]).all())
