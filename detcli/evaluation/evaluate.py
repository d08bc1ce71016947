"""Evaluation from start to end, of a model or of a file of predictions."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from detcli.config.data import DataConfig
from detcli.config.loader import Settings, data_settings, load_config, with_settings
from detcli.config.predict import PredictConfig
from detcli.config.schema import Config
from detcli.datasets.checks.images import ImageUse
from detcli.datasets.dataset import Dataset
from detcli.datasets.splits.build import evaluation_set
from detcli.datasets.splits.record import DataRecord
from detcli.errors import UsageError
from detcli.evaluation.bootstrap import bootstrap, confidence_interval
from detcli.evaluation.checks import check_comparable, warn_if_trained_on
from detcli.evaluation.coco_metrics import CocoEvaluator, Metrics, coco_evaluators, coco_metrics
from detcli.evaluation.thresholds import ThresholdAnalysis
from detcli.evaluation.voc_metrics import voc_metrics
from detcli.inference.locate_model import locate_model
from detcli.results.predictions import Predictions, read_predictions, scoring_cap
from detcli.runs.data_record import read_data_record
from detcli.runs.folder import RunFolder
from detcli.runtime.allocator import collector_paused

if TYPE_CHECKING:
    from detcli.inference.pipeline import Pipeline

REPORT_FILES = ("metrics.json", "report.html")


def evaluate(
    model: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    split: str | None = None,
    *,
    device: str = "auto",
    settings: Settings | None = None,
) -> Metrics:
    """Score a model file or a run folder, and return the metrics of `detcli eval --json`.

    Without `data`, it is scored on its run's validation images. `settings` are those of `--set`.
    """
    settings = dict(settings or {})
    if data is not None:
        settings["data.path"] = Path(data)
    file = locate_model(model)
    return evaluate_model(file, choose_data(file, settings), split, device, settings).metrics()


@dataclass
class EvaluationResult:
    """Detections matched to the labels, from which every metric and the report follow."""

    evaluators: list[CocoEvaluator]  # of the boxes, and then perhaps of the masks
    predict: PredictConfig | None  # None: a file of predictions, with no threshold given
    run: RunFolder | None = None  # the folder that holds the model

    def metrics(self, with_voc: bool = False) -> Metrics:
        """What `eval --json` prints: the COCO metrics, and their confidence intervals."""
        metrics: Metrics = coco_metrics(self.evaluators) | {"intervals": {}}
        for evaluator in self.evaluators:
            intervals = {key: confidence_interval(aps) for key, aps in bootstrap(evaluator).items()}
            metrics["intervals"][evaluator.iou_type] = intervals
        return metrics | ({"voc": voc_metrics(self.evaluators[0])} if with_voc else {})

    @cached_property
    def at_threshold(self) -> ThresholdAnalysis:
        return ThresholdAnalysis(self.evaluators[0], self.predict)


class DataChoice(NamedTuple):
    """The dataset to score on. It has a `record` if it is the one that the model's run used."""

    config: DataConfig
    record: DataRecord | None = None


def choose_data(model: Path | None, settings: Settings) -> DataChoice:
    """Choose the dataset: a run's own is read with its settings, any other with the defaults."""
    given = data_settings(settings)
    if model is None:
        return DataChoice(given)
    run = RunFolder(model.parent)
    trained_on = load_config(run.config) if run.config.is_file() and run.record.is_file() else None
    if trained_on and (given.path is None or _same_place(given, trained_on.data)):
        record = read_data_record(run).overridden_by(settings)
        return DataChoice(data_settings(settings, trained_on), record)
    return DataChoice(given)


def evaluate_model(
    file: Path, data: DataChoice, split: str | None, device: str, settings: Settings
) -> EvaluationResult:
    """Run a model on a split, and match its detections to the labels."""
    # Imported here, so that scoring a file of predictions starts quickly.
    from detcli.inference.load_pipeline import load_pipeline

    pipeline = load_pipeline(file, device, settings)
    if data.config.path is None:
        raise UsageError(f"{file} is not in a run folder. Pass --data with a dataset to score on.")
    truth = evaluation_set(data.config, split, data.record)
    warn_if_trained_on(truth, pipeline.card.trained_on, file)
    evaluators = evaluate_pipeline(pipeline, truth)
    return EvaluationResult(evaluators, pipeline.card.predict, RunFolder(file.parent))


def evaluate_pipeline(pipeline: "Pipeline", truth: Dataset) -> list[CocoEvaluator]:
    """Run a loaded model on a dataset, and match its detections to the labels."""
    from detcli.inference.predict_dataset import dataset_detection_cap, predict_dataset

    classes, cap = pipeline.card.classes, dataset_detection_cap(truth, pipeline)
    check_comparable(truth, classes, cap, complete=True)
    found = predict_dataset(pipeline, truth, range(len(truth)))
    return coco_evaluators(truth, Predictions.of_images(found, classes), cap)


@collector_paused()
def evaluate_predictions(
    file: Path, split: str | None, settings: Settings, images: ImageUse
) -> EvaluationResult:
    """Match the detections in a file of predictions to the labels."""
    config = with_settings(Config(), settings, ("data", "predict"))
    truth = evaluation_set(config.data, split, images=images)
    predictions, cap = read_predictions(file, truth), scoring_cap(truth, config.predict)
    check_comparable(truth, predictions.classes, cap, complete=False)
    config.predict.check_classes(truth.classes)
    has_threshold = config.predict.score != "auto" or config.predict.class_scores
    evaluators = coco_evaluators(truth, predictions, cap)
    return EvaluationResult(evaluators, config.predict if has_threshold else None)


def _same_place(first: DataConfig, second: DataConfig) -> bool:
    return bool(first.path and second.path and first.path.resolve() == second.path.resolve())
