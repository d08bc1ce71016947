"""Generates a COCO file of COCO's own size and make, for the benchmarks."""

import json
from pathlib import Path

import numpy as np

IMAGES, OBJECTS, CLASSES = 118_000, 860_000, 80


def write_annotations(path: Path, share: float = 1.0, file_name: str = "{:012}.jpg") -> None:
    """Polygons have 28 points on average, to two decimals, as in COCO."""
    random, image_count = np.random.default_rng(0), round(IMAGES * share)
    images = [
        {"id": i, "file_name": file_name.format(i), "height": 480, "width": 640}
        for i in range(image_count)
    ]
    categories = [{"id": i + 1, "name": f"class {i}"} for i in range(CLASSES)]
    outlines = []
    for _ in range(2000):
        angles = np.sort(random.uniform(0, 2 * np.pi, random.integers(8, 49)))
        ring = random.uniform(5, 110, 2) * np.column_stack([np.cos(angles), np.sin(angles)])
        ring = (ring + random.uniform((110, 110), (530, 370))).round(2)
        box = [*ring.min(0), *np.ptp(ring, axis=0).round(2)]
        shape = {
            "segmentation": [ring.ravel().tolist()],
            "bbox": box,
            "area": 0.7 * box[2] * box[3],
        }
        outlines.append(json.dumps(shape)[1:-1])
    with path.open("w") as file:
        file.write(json.dumps({"info": {}, "images": images, "categories": categories})[:-1])
        file.write(', "annotations": [')
        choices = random.integers(
            [image_count, CLASSES, len(outlines)], size=(round(OBJECTS * share), 3)
        )
        for number, (image, label, outline) in enumerate(choices.tolist(), start=1):
            ids = f'"id": {number}, "image_id": {image}, "category_id": {label + 1}, "iscrowd": 0'
            file.write(f"{',' * (number > 1)}{{{ids}, {outlines[outline]}}}")
        file.write("]}")
