"""Which images of a dataset a model is scored on: those that it did not learn from."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from detcli.config.data import DataConfig
from detcli.config.loader import Settings
from detcli.datasets.dataset import Dataset
from detcli.datasets.splits.build import evaluation_set
from detcli.datasets.splits.drafts import untouched_drafts
from detcli.datasets.splits.leakage import was_seen
from detcli.datasets.splits.names import role_of
from detcli.errors import UsageError
from detcli.evaluation.data_choice import DataChoice

log = logging.getLogger(__name__)


class ImageChoice(NamedTuple):
    """The images to score on, and what became of those that the model was trained on."""

    truth: Dataset
    training_images: int  # among those of `truth`
    left_out: int


def choose_images(
    model: Path,
    classes: Sequence[str],
    trained_on: Collection[int],
    data: DataChoice,
    split: str | None,
    settings: Settings,
) -> ImageChoice:
    """Read a split for a model of these `classes`, without the photos that it was `trained_on`.

    They stay if `split` names the training split, or if nothing would be left to score.
    """
    if data.config.path is None:
        raise UsageError(f"{model} is not in a run folder. Pass --data with labelled images.")
    # Where a model has no hashes, only its run knows which photos it learnt from.
    if "data.path" in settings and trained_on:
        data = _without_the_runs_split(data, settings)
    truth = evaluation_set(data.config, split, data.record, classes=classes)
    truth = without_drafts(truth, data.config)
    is_learnt = was_seen(truth, trained_on)
    learnt, rest = int(is_learnt.sum()), truth.subset(~is_learnt)
    if not learnt or is_training_split(split, data) or not rest.class_counts().any():
        return ImageChoice(truth, training_images=learnt, left_out=0)
    log.info("Left out the %d images that the model was trained on. %d remain.", learnt, len(rest))
    return ImageChoice(rest, training_images=0, left_out=learnt)


def without_drafts(truth: Dataset, config: DataConfig) -> Dataset:
    """Leave out the images whose labels a model drafted and nobody edited, if others remain."""
    is_draft = untouched_drafts(truth, config)
    if not is_draft.any():
        return truth
    rest = truth.subset(~is_draft)
    if not rest.class_counts().any():
        log.warning(
            "These labels are a model's drafts that nobody has edited. The figures show agreement "
            "with that model, and not accuracy."
        )
        return truth
    log.info("Left out %d drafts that nobody has edited. %d remain.", is_draft.sum(), len(rest))
    return rest


def is_training_split(split: str | None, data: DataChoice) -> bool:
    """Whether the value of `--split` asks for the training images."""
    if split is None:
        return False
    return role_of(split) in ("train", "trainval") or split == data.config.train_split


def _without_the_runs_split(data: DataChoice, settings: Settings) -> DataChoice:
    """Read a run's dataset as the run did, but pick its split as for a copy of the model file."""
    if data.record is None:
        return data
    changes = {key: None for key in ("val_path", "val_split") if f"data.{key}" not in settings}
    config = data.config.replace(**changes)
    if data.record.readings and len(config.paths) == 1:
        # These two decide what is scored, and a copy of the model file knows nothing of them.
        reading = data.record.readings[0]._replace(unlabelled_images="auto", class_spellings="auto")
        config = reading.settle(config)
    return DataChoice(config)
