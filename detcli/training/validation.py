"""Scoring the model during training, shared among the processes."""

import copy

from detcli.data.dataset import Dataset
from detcli.evaluation.coco import Figures
from detcli.evaluation.scoring import figures_of, match
from detcli.inference.datasets import predict_dataset
from detcli.inference.detector import detector_of
from detcli.models.card import ModelCard
from detcli.models.interface import Model
from detcli.results.predictions import Predictions
from detcli.training.processes import Processes


def validate(model: Model, card: ModelCard, dataset: Dataset, processes: Processes) -> Figures:
    """Every process gets the figures that `detcli eval` would give for the first one's model."""
    model = copy.deepcopy(model)
    processes.copy_buffers_from_first(model)
    detector = detector_of(model, card, processes.device)
    mine = range(processes.rank, len(dataset), processes.count)
    shares = processes.gather(
        predict_dataset(detector, dataset, mine, card.model.input.value_range)
    )

    def score() -> Figures:
        found = [shares[i % len(shares)][i // len(shares)] for i in range(len(dataset))]
        predictions = Predictions.of_images(found, card.classes)
        return figures_of(match(dataset, predictions, card.predict.detection_cap))

    return processes.on_first(score)
