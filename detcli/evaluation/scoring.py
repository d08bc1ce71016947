"""Scores a table of predictions against a dataset, and says what could mislead."""

import logging
from collections.abc import Sequence

import numpy as np

from detcli.datasets.dataset import Dataset
from detcli.errors import UsageError, listing
from detcli.evaluation.coco import Evaluation, Figures, kinds_of
from detcli.results.predictions import Predictions

log = logging.getLogger(__name__)


def match(truth: Dataset, predictions: Predictions, cap: int) -> list[Evaluation]:
    """An evaluation of the boxes and, where both sides have masks, one of those."""
    return [Evaluation(truth, predictions, kind, cap) for kind in kinds_of(truth, predictions)]


def figures_of(evaluations: Sequence[Evaluation]) -> Figures:
    figures: Figures = {evaluation.kind: evaluation.figures() for evaluation in evaluations}
    return {**figures, "max_detections": evaluations[0].cap}


def check_comparable(truth: Dataset, classes: Sequence[str], cap: int, complete: bool) -> None:
    """`classes` are the predictions'. `complete` says that they are all that could be predicted."""
    if not len(truth) or not truth.classes:
        raise UsageError("The dataset has no labelled images to score. Check --data and --split.")
    if classes and not set(classes) & set(truth.classes):
        raise UsageError(
            f"The predicted classes ({listing(classes)}) and the dataset's "
            f"({listing(truth.classes)}) share no name. Rename the dataset's with "
            "--set 'data.class_map={old: new}'."
        )
    if unscored := [name for name in classes if name not in truth.classes]:
        log.warning("The dataset lacks these classes, which are not scored: %s", listing(unscored))
    if complete and (unknown := [name for name in truth.classes if name not in classes]):
        log.warning("The model lacks these classes, which score 0: %s", listing(unknown))
    counts = np.bincount(truth.owners[~truth.objects.crowd], minlength=1)
    if counts.max() > cap:
        log.warning(
            "%d images hold more objects (up to %d) than the cap of %d detections, which lowers "
            "recall. Raise it with --set predict.max_detections=N.",
            *((counts > cap).sum(), counts.max(), cap),
        )
