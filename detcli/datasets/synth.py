"""A generated dataset of shapes, with boxes and masks, for demos and tests."""

import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from detcli.datasets.writers.base import Destination
from detcli.media.images import encode_image
from detcli.media.raster import Pixels
from detcli.runtime.progress import with_progress

_CORNERS = {"circle": 32, "square": 4, "triangle": 3}
_SUBPIXEL_BITS = 4


def shape_files(subfolder: str = "") -> list[str]:
    """List the files that `write_shapes` may write."""
    return [
        Path(subfolder, split, name).as_posix()
        for split in ("train", "val")
        for name in ("annotations.json", f"{split}-*.png")
    ]


def write_shapes(
    output: Destination, images: int, size: int = 128, seed: int = 0, subfolder: str = ""
) -> None:
    """Write `images` training images and a quarter as many for validation, in COCO format."""
    for stream, (split, count) in enumerate([("train", images), ("val", max(images // 4, 1))]):
        document: dict[str, list[Any]] = {
            "images": [],
            "annotations": [],
            "categories": [{"id": i, "name": name} for i, name in enumerate(_CORNERS, start=1)],
        }
        for number in with_progress(range(1, count + 1), "Drawing shapes", count):
            pixels, shapes = _draw_scene(size, np.random.default_rng([seed, stream, number]))
            name = f"{split}-{number:04}.png"
            output.write(Path(subfolder, split, name), encode_image(pixels, ".png"))
            image = {"id": number, "file_name": name, "width": size, "height": size}
            document["images"].append(image)
            for label, ring in shapes:
                annotation = {
                    "id": len(document["annotations"]) + 1,
                    "image_id": number,
                    "category_id": label + 1,
                    "bbox": [*ring.min(0), *np.ptp(ring, axis=0).round(2)],
                    "area": round(cv2.contourArea(ring.astype(np.float32)), 2),
                    "segmentation": [ring.ravel().tolist()],
                    "iscrowd": 0,
                }
                document["annotations"].append(annotation)
        output.write(Path(subfolder, split, "annotations.json"), json.dumps(document))


def _draw_scene(
    size: int, random: Generator
) -> tuple[Pixels, list[tuple[int, NDArray[np.float64]]]]:
    """Draw bright shapes that do not touch on a dark ground. Also return their labels and rings."""
    ground = cv2.resize(random.uniform(0, 90, (4, 4, 3)), (size, size))
    pixels = (ground + random.normal(0, 4, ground.shape)).clip(0, 255).astype(np.uint8)
    shapes, discs = [], list[tuple[NDArray[np.float64], float]]()
    for _ in range(random.integers(2, 8)):
        radius = size * random.uniform(0.1, 0.22)
        centre = random.uniform(radius, size - radius, 2)
        if any(np.linalg.norm(centre - other) < radius + reach for other, reach in discs):
            continue
        discs.append((centre, radius))
        label = int(random.integers(len(_CORNERS)))
        corners = list(_CORNERS.values())[label]
        angles = 2 * np.pi * (np.arange(corners) + 0.5) / corners + random.uniform(-0.3, 0.3)
        ring = (centre + radius * np.column_stack([np.sin(angles), np.cos(angles)])).round(2)
        points = ((ring - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)
        colour = random.permutation([255, *random.uniform(60, 255, 2)]).tolist()
        cv2.fillPoly(pixels, [points], colour, cv2.LINE_AA, _SUBPIXEL_BITS)
        shapes.append((label, ring))
    return pixels, shapes
