"""Evaluation from start to end, of a model or of a file of predictions."""

import os
from pathlib import Path

from detcli.config.data import DataConfig
from detcli.config.loader import Settings, data_settings, load_config, with_settings
from detcli.config.schema import Config
from detcli.data.dataset import Dataset
from detcli.data.inspection import ImageUse
from detcli.data.selection import evaluation_set
from detcli.errors import UsageError
from detcli.evaluation.coco import Evaluation, Figures
from detcli.evaluation.scoring import check_comparable, figures_of, match
from detcli.parsing import collector_paused
from detcli.results.predictions import Predictions, read_predictions
from detcli.results.runs import RunFolder


def evaluate(
    model: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    split: str | None = None,
    *,
    device: str = "auto",
    settings: Settings | None = None,
) -> Figures:
    """The figures of `detcli eval --json` for a model file or a run folder.

    Without `data`, it is scored on its run's validation images. `settings` are those of `--set`.
    """
    settings = {**(settings or {}), **({} if data is None else {"data.path": Path(data)})}
    return figures_of(match_model(None if model is None else Path(model), split, device, settings))


def match_model(
    model: Path | None, split: str | None, device: str, settings: Settings
) -> list[Evaluation]:
    # Imported here, so that scoring a file of predictions does without PyTorch.
    from detcli.importers.catalogue import locate_model
    from detcli.inference.datasets import cap_on, predict_dataset
    from detcli.inference.pipeline import open_pipeline

    file = locate_model(model)
    pipeline = open_pipeline(file, device, settings)
    truth, classes = _truth_for(file, split, settings), pipeline.card.classes
    cap = cap_on(truth, pipeline)
    check_comparable(truth, classes, cap, complete=True)
    found = predict_dataset(pipeline, truth, range(len(truth)))
    return match(truth, Predictions.of_images(found, classes), cap)


@collector_paused()
def match_file(
    file: Path, split: str | None, settings: Settings, images: ImageUse
) -> list[Evaluation]:
    config = with_settings(Config(), settings, ("data", "predict"))
    truth = evaluation_set(config.data, split, as_in_training=False, images=images)
    predictions, cap = read_predictions(file, truth), config.predict.detection_cap
    check_comparable(truth, predictions.classes, cap, complete=False)
    return match(truth, predictions, cap)


def _truth_for(model: Path, split: str | None, settings: Settings) -> Dataset:
    """The run's own dataset is read with the run's settings, and any other with the defaults."""
    given, run = data_settings(settings), RunFolder(model.parent)
    trained_on = load_config(run.config) if run.config.is_file() and run.record.is_file() else None
    if trained_on and (given.path is None or _same_place(given, trained_on.data)):
        return evaluation_set(data_settings(settings, trained_on), split, as_in_training=True)
    if given.path is None:
        raise UsageError(f"{model} is not in a run folder. Pass --data with a dataset to score on.")
    return evaluation_set(given, split, as_in_training=False)


def _same_place(first: DataConfig, second: DataConfig) -> bool:
    return bool(first.path and second.path and first.path.resolve() == second.path.resolve())
