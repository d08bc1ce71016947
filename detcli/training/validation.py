"""Scoring the model during training, shared among the processes."""

import copy

from detcli.datasets.dataset import Dataset
from detcli.evaluation.coco_metrics import Metrics, coco_evaluators, coco_metrics
from detcli.evaluation.thresholds import Thresholds, choose_thresholds
from detcli.inference.backends.pytorch import TorchBackend
from detcli.inference.pipeline import Pipeline
from detcli.inference.predict_dataset import dataset_detection_cap, predict_dataset
from detcli.models.checkpoint.card import ModelCard
from detcli.models.interface import Model
from detcli.results.predictions import Predictions
from detcli.training.distributed import World


def validate(
    model: Model, card: ModelCard, dataset: Dataset, world: World
) -> tuple[Metrics, Thresholds]:
    """The figures that `detcli eval` would give, and the score thresholds to predict with."""
    model = copy.deepcopy(model)
    world.broadcast_buffers(model)
    pipeline = Pipeline(TorchBackend(model, card, world.device), card)
    mine = range(world.rank, len(dataset), world.world_size)
    shares = world.all_gather(predict_dataset(pipeline, dataset, mine))

    def score() -> tuple[Metrics, Thresholds]:
        found = [shares[i % len(shares)][i // len(shares)] for i in range(len(dataset))]
        predictions = Predictions.of_images(found, card.classes)
        evaluators = coco_evaluators(dataset, predictions, dataset_detection_cap(dataset, pipeline))
        return coco_metrics(evaluators), choose_thresholds(dataset, predictions, card.predict)

    return world.run_on_main(score)
