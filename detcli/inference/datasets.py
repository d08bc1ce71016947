"""A model's results on a dataset, for scoring."""

from collections.abc import Sequence
from functools import partial

from detcli.config.predict import EVALUATION_SCORE
from detcli.datasets.dataset import Dataset
from detcli.inference.pipeline import Pipeline
from detcli.inference.prefetch import prefetched
from detcli.progress import tracked
from detcli.structures.instances import Objects


def predict_dataset(pipeline: Pipeline, dataset: Dataset, images: Sequence[int]) -> list[Objects]:
    decode = partial(dataset.pixels, value_range=pipeline.card.model.input.value_range)
    decoded = tracked(prefetched(decode, images), "Evaluating", len(images))
    return [pipeline.detect(pixels, EVALUATION_SCORE).found for pixels in decoded]


def cap_on(dataset: Dataset, pipeline: Pipeline) -> int:
    return pipeline.detection_cap([dataset.size(image) for image in range(len(dataset))])
