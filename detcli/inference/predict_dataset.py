"""A model's results on a dataset, for scoring."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from detcli.config.predict import EVALUATION_SCORE
from detcli.datasets.dataset import Dataset
from detcli.inference.pipeline import ImageFault, Pipeline
from detcli.results.predictions import scoring_cap
from detcli.runtime.prefetch import prefetched
from detcli.runtime.progress import with_progress
from detcli.structures.instances import Objects


def predict_dataset(pipeline: Pipeline, dataset: Dataset, images: Sequence[int]) -> list[Objects]:
    """Each image's detections down to a very low score, with no duplicates removed, as AP needs."""
    decode = partial(dataset.pixels, input=pipeline.card.model.input)
    decoded = prefetched(decode, images, pipeline.backend.feeding_threads)
    scoring = replace(pipeline, scoring_cap=scoring_cap(dataset, pipeline.card.predict))
    results = scoring.detect_many(decoded, lambda pixels: pixels, EVALUATION_SCORE)
    found = []
    for _, result in with_progress(results, "Evaluating", len(images)):
        if isinstance(result, ImageFault):
            raise result
        found.append(result.found)
    return found


def dataset_detection_cap(dataset: Dataset, pipeline: Pipeline) -> int:
    """The most detections of an image that are scored. With `predict.tile`, each tile has a cap."""
    tiling, sizes = pipeline.fixed_tiling, set(map(dataset.size, range(len(dataset))))
    tile_counts = [len(tiling.tiles(size)) for size in sizes] if tiling else []
    return scoring_cap(dataset, pipeline.card.predict) * max(tile_counts, default=1)
