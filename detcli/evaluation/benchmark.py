"""What a model costs on this machine: its time for an image, its throughput and its memory."""

import time
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from detcli.config.loader import Settings
from detcli.datasets.dataset import Dataset
from detcli.evaluation.evaluate import match_pipeline
from detcli.inference.load_pipeline import load_pipeline
from detcli.inference.pipeline import ImageFault, Pipeline
from detcli.media.images import Pixels
from detcli.media.sample_image import sample_image

STAGES = ("preprocess", "network", "postprocess")
MADE_UP_SIZE = (480, 640)
_PHOTOS, _MOST_PIXELS = 8, 50_000_000
# Each timing goes on for this long, unless it reaches the most images first. A slow model still
# gets the fewest.
_SECONDS, _FEWEST_IMAGES, _MOST_IMAGES = 3.0, 5, 200


def benchmark(file: Path, device: str, settings: Settings, data: Dataset | None) -> dict[str, Any]:
    """One entry of `detcli bench --json`. Its memory is the whole process's, so start a new one."""
    pipeline = load_pipeline(file, device, settings)
    photos = _photos(pipeline, data) if data else [sample_image(*MADE_UP_SIZE)]
    # The first image of each size is slow, since the runtime prepares for it.
    for photo in {photo.shape: photo for photo in photos}.values():
        pipeline.detect(photo)
    seconds = np.array([pipeline.stage_seconds(photo) for photo in _for_a_while(photos)])
    columns = dict(zip(STAGES, seconds.T, strict=True)) | {"total": seconds.sum(1)}
    rate, memory = _throughput(pipeline, photos)
    evaluations = match_pipeline(pipeline, data) if data else []
    return {
        "milliseconds": {
            name: {"median": 1e3 * np.median(column), "p95": 1e3 * np.percentile(column, 95)}
            for name, column in columns.items()
        },
        "timed_images": len(seconds),
        "images_per_second": rate,
        "memory_mb": memory / 1e6,
        "file_mb": file.stat().st_size / 1e6,
        **{each.kind: {"AP": each.figures()["AP"]} for each in evaluations},
    }


def _photos(pipeline: Pipeline, data: Dataset) -> list[Pixels]:
    """A few from across the set. They are held decoded, so large ones are fewer."""
    fitting = _MOST_PIXELS // int(data.images.sizes.prod(1).max())
    rows = np.linspace(0, len(data) - 1, max(min(_PHOTOS, fitting, len(data)), 1)).astype(int)
    value_range = pipeline.card.model.input.value_range
    return [data.pixels(row, value_range=value_range) for row in rows.tolist()]


def _for_a_while(photos: Sequence[Pixels]) -> Iterator[Pixels]:
    end, endless = time.perf_counter() + _SECONDS, islice(cycle(photos), _MOST_IMAGES)
    in_time = takewhile(lambda _: time.perf_counter() < end, endless)
    return chain(islice(endless, _FEWEST_IMAGES), in_time)


def _throughput(pipeline: Pipeline, photos: Sequence[Pixels]) -> tuple[float, int]:
    """Images a second in batches, and the most bytes of memory that were held meanwhile."""
    process, count, memory = psutil.Process(), 0, 0
    start = time.perf_counter()
    for _, result in pipeline.detect_many(_for_a_while(photos), lambda photo: photo):
        if isinstance(result, ImageFault):
            raise result
        count, memory = count + 1, max(memory, process.memory_info().rss)
    return count / (time.perf_counter() - start), memory
