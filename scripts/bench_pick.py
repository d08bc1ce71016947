"""Trains on the photos that `detcli data pick` picks, and on as many random ones, and scores both.

Each seed draws a pool of four fifths of the training photos, from which both choose, and seeds both
trainings. A set is PATH:TRAINING_SPLIT:TEST_SPLIT, or a PATH with no splits, of which every fifth
photo is then a test photo.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import detcli
from detcli.config.data import DataConfig
from detcli.config.loader import load_config, parse_settings
from detcli.datasets.convert import convert
from detcli.datasets.dataset import Dataset
from detcli.datasets.splits.build import evaluation_set, whole_set
from detcli.datasets.writers.coco import CocoWriter
from detcli.evaluation.coco_metrics import coco_metrics
from detcli.evaluation.evaluate import evaluate_pipeline
from detcli.inference.load_pipeline import load_pipeline
from detcli.labelling.photo_features import photo_features
from detcli.labelling.pick import PRESET
from detcli.labelling.varied_subset import find_unclear, varied_subset
from detcli.outputs.folder import OutputFolder
from detcli.runtime.allocator import keep_freed_memory

POOL_SHARE = 0.8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--count", type=int, default=15)
    parser.add_argument("--set", action="append", default=[], help="a setting of the trainings")
    options = parser.parse_args()
    keep_freed_memory()
    settings = parse_settings(options.set) | {"train.steps": options.steps}
    print("| Set | Seed | Photos | Objects | AP | AP50 | CPU, s |\n|---|--:|---|--:|--:|--:|--:|")
    for name in options.sets:
        train, test = read_splits(name)
        title = Path(name.partition(":")[0]).name
        files = [train.path(image) for image in range(len(train))]
        photos = photo_features(files, load_config(PRESET), torch.device("cpu"))
        for seed in options.seeds:
            pool = np.random.default_rng(seed).permutation(len(train))
            pool = pool[: round(POOL_SHARE * len(train))]
            is_unclear = find_unclear(photos.contrast[pool], photos.sharpness[pool])
            picked = pool[varied_subset(photos.features[pool], is_unclear, options.count)]
            for arm, images in (("picked", picked), ("random", pool[: options.count])):
                started, chosen = time.process_time(), train.subset(np.sort(images))
                ap, ap50 = train_and_score(chosen, test, settings | {"train.seed": seed})
                print(
                    f"| {title} | {seed} | {arm} | {chosen.object_counts().sum()} | "
                    f"{ap:.1f} | {ap50:.1f} | {time.process_time() - started:.0f} |",
                    flush=True,
                )


def read_splits(name: str) -> tuple[Dataset, Dataset]:
    path, *splits = name.split(":")
    config = DataConfig(path=Path(path))
    if splits:
        return evaluation_set(config, splits[0]), evaluation_set(config, splits[1])
    photos = whole_set(config, None)
    is_test = np.arange(len(photos)) % 5 == 4
    return photos.subset(~is_test), photos.subset(is_test)


def train_and_score(
    train: Dataset, test: Dataset, settings: dict[str, object]
) -> tuple[float, float]:
    """The AP and AP50, out of 100, of a model that learns every photo of `train`."""
    with tempfile.TemporaryDirectory() as scratch:
        data = OutputFolder(Path(scratch, "data"), "dataset")
        data.start()
        convert({"train": train}, CocoWriter(data, train.classes))
        settings = settings | {"data.val_share": 0, "train.workers": 0}
        run = detcli.train(PRESET, data.path, Path(scratch, "run"), settings, device="cpu")
        pipeline = load_pipeline(run / "last.safetensors", "cpu", {})
        boxes = coco_metrics(evaluate_pipeline(pipeline, test))["bbox"]
    return 100 * boxes["AP"], 100 * boxes["AP50"]


if __name__ == "__main__":
    main()
