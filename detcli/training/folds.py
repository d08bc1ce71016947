"""Cross-validation: the config and the images of each fold, and the figures of all together.

A fold is an ordinary run in a subfolder, so it stops and resumes as any run does.
"""

import json
import logging
from dataclasses import replace
from itertools import chain

import numpy as np

from detcli.config.schema import Config
from detcli.datasets.splits.build import TrainingSets
from detcli.datasets.splits.folds import assign_folds
from detcli.datasets.splits.record import split_rows
from detcli.evaluation.evaluate import evaluate_folds
from detcli.evaluation.held_out import load_folds, pooled_truth
from detcli.evaluation.thresholds import Thresholds, choose_thresholds
from detcli.io.atomic import write_atomically
from detcli.io.paths import manifest_name
from detcli.results.predictions import Predictions
from detcli.runs.data_record import read_data_record
from detcli.runs.folder import FOLD_FIGURES, LOCK, RUN_FILES
from detcli.training.training_run import TrainingRun

log = logging.getLogger(__name__)


def with_all_photos(config: Config) -> Config:
    """A run with folds holds out nothing for its final model."""
    return config.replace(data=config.data.replace(val_share=0)) if config.train.folds else config


def fold_files(count: int | None) -> list[str]:
    """What the folds add to a run folder."""
    if count is None:
        return []
    own = (*RUN_FILES, LOCK, manifest_name("train"))
    return [FOLD_FIGURES, *(f"fold-{n}/{name}" for n in range(1, count + 1) for name in own)]


def fold_config(config: Config) -> Config:
    """A fold trains as the final model will: to the end, with no choice made on held-out images."""
    assert config.train.folds
    return config.replace(
        data=config.data.replace(val_share=1 / config.train.folds, val_split=None, val_path=None),
        train=config.train.replace(folds=None, validations=1, patience=None),
    )


def fold_sets(run: TrainingRun) -> list[TrainingSets]:
    """Divide the run's training images. A fold that has started keeps those that it holds out."""
    config, datasets, photos = run.config, run.datasets, run.datasets.train
    if not (config.train.folds and config.data.path):
        return []
    learnt = run.initial.trained_on if run.initial else ()
    numbers = assign_folds(photos, config.data, config.train.folds, learnt) + 1
    for number, fold in enumerate(run.folder.folds(), start=1):
        numbers[numbers == number] = 0
        numbers[read_data_record(fold).sides(photos)[1]] = number
    sets = []
    for number in range(1, config.train.folds + 1):
        train, val = photos.subset(numbers != number), photos.subset(numbers == number)
        rows = split_rows(train, val, config.data.path)
        sets.append(TrainingSets(train, val, replace(datasets.record, val_reading=None, rows=rows)))
    return sets


def score_folds(run: TrainingRun, device: str) -> Thresholds:
    """Write `folds.json`, and choose the final model's thresholds from the same predictions."""
    card, folds = run.writer.card, load_folds(run.folder, run.datasets.train, device, {})
    raw = [fold.detect() for fold in folds]
    predictions = Predictions.of_images(list(chain.from_iterable(raw)), card.classes)
    thresholds = choose_thresholds(pooled_truth(folds), predictions, card.predict)
    metrics = evaluate_folds(folds, raw, thresholds.applied_to(card.predict)).metrics()
    write_atomically(run.folder.fold_figures, json.dumps(metrics, indent=2) + "\n")
    for kind, intervals in metrics["intervals"].items():
        low, high = intervals["AP"] or (np.nan, np.nan)
        log.info(
            "All folds, %d images: %s AP %.3f (95%% interval %.3f to %.3f). Each fold: %s",
            metrics["images"],
            kind,
            metrics[kind]["AP"] or 0,
            low,
            high,
            ", ".join(f"{own[kind]['AP'] or 0:.3f}" for own in metrics["folds"] if kind in own),
        )
    return thresholds
