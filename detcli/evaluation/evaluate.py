"""Evaluation from start to end, of a model or of a file of predictions."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from detcli.config.loader import Settings, with_settings
from detcli.config.predict import PredictConfig
from detcli.config.schema import Config
from detcli.datasets.checks.images import ImageUse
from detcli.datasets.dataset import Dataset
from detcli.datasets.splits.build import evaluation_set
from detcli.errors import UsageError
from detcli.evaluation.bootstrap import bootstrap, confidence_interval
from detcli.evaluation.checks import check_comparable, warn_if_trained_on
from detcli.evaluation.coco_metrics import CocoEvaluator, Metrics, coco_evaluators, coco_metrics
from detcli.evaluation.counts import ThresholdAnalysis
from detcli.evaluation.data_choice import DataChoice, choose_data
from detcli.evaluation.duplicates import without_duplicates
from detcli.evaluation.voc_metrics import voc_metrics
from detcli.inference.locate_model import locate_model
from detcli.results.predictions import Predictions, read_predictions, scoring_cap
from detcli.runs.folder import RunFolder
from detcli.runtime.allocator import collector_paused
from detcli.structures.instances import Objects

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
    at_threshold: ThresholdAnalysis  # of the detections that `predict` would give
    run: RunFolder | None = None  # the folder that holds the model

    def metrics(self, with_voc: bool = False) -> Metrics:
        """What `eval --json` prints: the COCO metrics, their intervals, and the counts."""
        metrics: Metrics = coco_metrics(self.evaluators) | {"intervals": {}}
        for evaluator in self.evaluators:
            intervals = {key: confidence_interval(aps) for key, aps in bootstrap(evaluator).items()}
            metrics["intervals"][evaluator.iou_type] = intervals
        metrics["threshold"] = self.at_threshold.summarize()
        return metrics | ({"voc": voc_metrics(self.evaluators[0])} if with_voc else {})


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
    card, (raw, evaluators) = pipeline.card, _detect_and_match(pipeline, truth)
    predicted = without_duplicates(_past_the_cap(pipeline, truth, raw), card.predict)
    at_threshold = ThresholdAnalysis(truth, predicted, card.predict)
    return EvaluationResult(evaluators, at_threshold, RunFolder(file.parent))


def evaluate_pipeline(pipeline: "Pipeline", truth: Dataset) -> list[CocoEvaluator]:
    """Run a loaded model on a dataset, and match its detections to the labels."""
    return _detect_and_match(pipeline, truth)[1]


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
    evaluators = coco_evaluators(truth, predictions, cap)
    at_threshold = ThresholdAnalysis(truth, predictions, _thresholds_for(file, config.predict))
    return EvaluationResult(evaluators, at_threshold)


def _thresholds_for(file: Path, given: PredictConfig) -> PredictConfig | None:
    """The thresholds to count a file of predictions at. None leaves them to be found."""
    if given.score == "auto" and file.suffix.lower() == ".jsonl":
        return given.replace(score=0)  # `predict` wrote it, and has applied its own.
    # COCO results usually go down to scores near 0, for the sake of AP.
    return given if given.score != "auto" or given.class_scores else None


def _detect_and_match(
    pipeline: "Pipeline", truth: Dataset
) -> tuple[list[Objects], list[CocoEvaluator]]:
    from detcli.inference.predict_dataset import dataset_detection_cap, predict_dataset

    classes, cap = pipeline.card.classes, dataset_detection_cap(truth, pipeline)
    check_comparable(truth, classes, cap, complete=True)
    raw = predict_dataset(pipeline, truth, range(len(truth)))
    return raw, coco_evaluators(truth, Predictions.of_images(raw, classes), cap)


def _past_the_cap(pipeline: "Pipeline", truth: Dataset, raw: Sequence[Objects]) -> Predictions:
    """Detect again, as `predict` does, in the images where AP's cap cut above a threshold."""
    card, found = pipeline.card, list(raw)
    cap, lowest = scoring_cap(truth, card.predict), min(card.predict.thresholds(card.classes))
    uncapped = replace(pipeline, scoring_cap=card.predict.detection_cap)
    for image, own in enumerate(raw):
        assert own.scores is not None
        if (own.scores > lowest).sum() >= cap:
            found[image] = uncapped.detect(truth.pixels(image, card.model.input.value_range)).found
    return Predictions.of_images(found, card.classes)
