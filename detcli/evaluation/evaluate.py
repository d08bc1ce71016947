"""Evaluation from start to end, of a model or of a file of predictions."""

import os
from pathlib import Path

from detcli.config.data import DataConfig
from detcli.config.loader import Settings, load_config, with_settings
from detcli.config.schema import Config
from detcli.data.dataset import Dataset
from detcli.data.selection import evaluation_set
from detcli.errors import UsageError
from detcli.evaluation.coco import Evaluation, Figures
from detcli.evaluation.scoring import check_comparable, figures_of, match
from detcli.results.predictions import Predictions, read_predictions
from detcli.results.runs import RunFolder, find_model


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
    from detcli.inference.datasets import predict_dataset
    from detcli.inference.detector import open_model

    file = find_model(model)
    detector, card = open_model(file, device, settings)
    truth = _truth_for(file, split, settings)
    cap = card.predict.detection_cap
    check_comparable(truth, card.classes, cap, complete=True)
    found = predict_dataset(detector, truth, range(len(truth)), card.model.input.value_range)
    return match(truth, Predictions.of_images(found, card.classes), cap)


def match_file(file: Path, split: str | None, settings: Settings) -> list[Evaluation]:
    config = with_settings(Config(), settings, ("data", "predict"))
    truth = evaluation_set(config.data, split, as_in_training=False, open_images=False)
    predictions, cap = read_predictions(file, truth), config.predict.detection_cap
    check_comparable(truth, predictions.classes, cap, complete=False)
    return match(truth, predictions, cap)


def _truth_for(model: Path, split: str | None, settings: Settings) -> Dataset:
    """The run's own dataset is read with the run's settings, and any other with the defaults."""
    changes = {key: value for key, value in settings.items() if key.startswith("data.")}
    given = with_settings(Config(), changes).data
    run = RunFolder(model.parent)
    trained_on = load_config(run.config) if run.config.is_file() and run.record.is_file() else None
    if trained_on and (given.path is None or _same_place(given, trained_on.data)):
        data = with_settings(trained_on, changes).data
        return evaluation_set(data, split, as_in_training=True)
    if given.path is None:
        raise UsageError(f"{model} is not in a run folder. Pass --data with a dataset to score on.")
    return evaluation_set(given, split, as_in_training=False)


def _same_place(first: DataConfig, second: DataConfig) -> bool:
    return bool(first.path and second.path and first.path.resolve() == second.path.resolve())
