"""Scores a model on a split's images, and on mosaics of them with and without tiles.

Usage: bench_tiling.py MODEL DATA SPLIT. The images must all have one size.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import detcli
from detcli.config.data import DataConfig
from detcli.datasets.splits.build import evaluation_set
from detcli.datasets.writers.base import Annotation
from detcli.datasets.writers.coco import CocoWriter
from detcli.media.raster import Raster
from detcli.outputs.folder import OutputFolder

ROWS, COLUMNS = 6, 4


def main(model: str, data: str, split: str) -> None:
    dataset = evaluation_set(DataConfig(path=Path(data)), split)
    height, width = dataset.size(0)
    with tempfile.TemporaryDirectory() as folder:
        (output := OutputFolder(Path(folder), "dataset")).start()
        writer = CocoWriter(output, dataset.classes)
        for first in range(0, len(dataset), ROWS * COLUMNS):
            mosaic = np.zeros((ROWS * height, COLUMNS * width, 3), np.uint8)
            objects = list[Annotation]()
            for place, image in enumerate(range(first, min(first + ROWS * COLUMNS, len(dataset)))):
                top, left = place // COLUMNS * height, place % COLUMNS * width
                mosaic[top : top + height, left : left + width] = dataset.pixels(image)
                own = dataset.instances(image)
                boxes = (own.boxes + np.array([left, top] * 2)).tolist()
                objects += map(Annotation, own.labels.tolist(), boxes)
            raster = Raster(mosaic, is_colour=True)
            writer.add("all", Path(f"{first}.png"), raster.size, objects, raster)
        writer.close()

        tile = max(height, width)
        cases = {
            "The separate images": detcli.evaluate(model, data, split),
            "Mosaics, by default": detcli.evaluate(model, folder),
            f"Mosaics, `--tile {tile}`": detcli.evaluate(
                model, folder, settings={"predict.tile": tile}
            ),
            "Mosaics, whole": detcli.evaluate(model, folder, settings={"predict.tile": None}),
        }
    print("| Input | AP50 | AP | Objects counted |\n|---|--:|--:|--:|")
    for name, figures in cases.items():
        boxes, counted = figures["bbox"], figures["threshold"]["detections"]
        print(f"| {name} | {100 * boxes['AP50']:.1f} | {100 * boxes['AP']:.1f} | {counted} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
