"""A model's results on a dataset, for scoring."""

from collections.abc import Sequence
from functools import partial

from detcli.config.predict import EVALUATION_SCORE
from detcli.datasets.dataset import Dataset
from detcli.inference.pipeline import ImageFault, Pipeline
from detcli.runtime.prefetch import prefetched
from detcli.runtime.progress import with_progress
from detcli.structures.instances import Objects


def predict_dataset(pipeline: Pipeline, dataset: Dataset, images: Sequence[int]) -> list[Objects]:
    decode = partial(dataset.pixels, value_range=pipeline.card.model.input.value_range)
    decoded = prefetched(decode, images, pipeline.backend.feeding_threads)
    results = pipeline.detect_many(decoded, lambda pixels: pixels, EVALUATION_SCORE)
    found = []
    for _, result in with_progress(results, "Evaluating", len(images)):
        if isinstance(result, ImageFault):
            raise result
        found.append(result.found)
    return found


def dataset_detection_cap(dataset: Dataset, pipeline: Pipeline) -> int:
    """The most detections that an image of the dataset can get. The cap is for each tile."""
    sizes = {dataset.size(image) for image in range(len(dataset))}
    tile_counts = [len(pipeline.tiles(size)) for size in sizes]
    return pipeline.card.predict.detection_cap * max([1, *tile_counts])
