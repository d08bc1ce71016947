"""The classes of an initial model that the new photos lack: whether fine-tuning keeps them."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from detcli.config.data import DataConfig
from detcli.datasets.splits.build import TrainingSets
from detcli.errors import join_names
from detcli.models.checkpoint.card import ModelCard

log = logging.getLogger(__name__)


def classes_to_keep(initial: ModelCard, classes: Sequence[str], data: DataConfig) -> list[str]:
    """Decide which of the initial model's other classes join the data's `classes`, and say so.

    They stay when a user's own model is taught more of the same job, which a shared class shows.
    An imported model, such as one with COCO's 80 classes, is only a place to start.
    """
    absent = [name for name in initial.classes if name not in classes]
    was_trained_here = initial.step > 0 or bool(initial.trained_on)
    is_same_job = was_trained_here and len(absent) < len(initial.classes)
    kept = [name for name in absent if is_same_job and name not in data.class_map]
    if kept:
        log.warning(
            "These photos have no %s. The model keeps those classes, but may forget them. To "
            "prevent that, also give its earlier photos with a second --data.",
            join_names(kept),
        )
    if dropped := [name for name in absent if name not in kept]:
        log.info(
            "The new model drops these classes, and will not find them: %s", join_names(dropped)
        )
    return kept


def with_classes(datasets: TrainingSets, more: Sequence[str]) -> TrainingSets:
    """Add classes that have no objects. They come last, so no label changes."""
    train, val = (
        replace(dataset, classes=tuple(dict.fromkeys([*dataset.classes, *more])))
        for dataset in (datasets.train, datasets.val)
    )
    return datasets._replace(train=train, val=val)
