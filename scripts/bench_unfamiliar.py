"""Counts the photos that a model flags as unfamiliar, and times what the flag costs.

Usage: bench_unfamiliar.py MODEL DATA SPLIT FOREIGN..., where each FOREIGN is a folder of JPEGs of
another subject. Give SPLIT as "" if DATA has only one.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from detcli.config.data import DataConfig
from detcli.datasets.splits.build import evaluation_set
from detcli.inference.backends.pytorch import TorchBackend
from detcli.inference.locate_model import locate_model
from detcli.inference.pipeline import Pipeline
from detcli.media.images import read_image
from detcli.media.raster import Pixels
from detcli.models.checkpoint.model_file import read_model, restore_model

SPOILT, FROM_EACH_FOLDER, TIMED = 20, 5, 15


def main(model: str, data: str, split: str, *foreign: str) -> None:
    judging, plain = (load(locate_model(model), judges) for judges in (True, False))
    dataset = evaluation_set(DataConfig(path=Path(data)), split or None)
    own = [dataset.pixels(image) for image in range(len(dataset))]
    some = own[:: max(len(own) // SPOILT, 1)][:SPOILT]
    files = (sorted(Path(folder).rglob("*.jpg")) for folder in foreign)
    cases: dict[str, list[Any]] = {
        "Own": own,
        "Blurred": [cv2.GaussianBlur(photo, (0, 0), max(photo.shape) / 100) for photo in some],
        "Dark": [photo // 10 for photo in some],
        "Foreign": [read_image(f) for each in files for f in each[::7][:FROM_EACH_FOLDER]],
    }
    for name, photos in cases.items():
        flags = [judging.detect(np.asarray(photo, np.uint8)).found.unfamiliar for photo in photos]
        print(f"{name}: {flags.count(True)} of {len(flags)} flagged")
    # In turns, so that a busy machine slows both alike.
    times = np.array([[seconds(each, photo) for each in (plain, judging)] for photo in own[:TIMED]])
    cost = np.median(times[:, 1] / times[:, 0]) - 1
    print(f"Time: {cost:+.1%} on {1000 * np.median(times[:, 0]):.0f} ms a photo")


def load(file: Path, judges: bool) -> Pipeline:
    tensors, card = read_model(file)
    card = card if judges else replace(card, familiarity=None)
    backend = TorchBackend(restore_model(tensors, card, file), card, torch.device("cpu"))
    return Pipeline(backend, card)


def seconds(pipeline: Pipeline, photo: Pixels) -> float:
    start = time.process_time()
    pipeline.detect(photo)
    return time.process_time() - start


if __name__ == "__main__":
    main(*sys.argv[1:])
