"""Writing LabelMe."""

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np

from detcli.datasets.dataset import ANY_CLASS, IGNORED_REGION
from detcli.datasets.writers.base import Annotation, DatasetWriter, Size, rounded
from detcli.media.images import encode_image
from detcli.structures.masks import Polygons


class LabelMeWriter(DatasetWriter):
    """Writes SPLIT/, with a JSON file beside each image."""

    FILES = ("*/", "*/*.json", "labels.txt")
    ESCAPES_NAMES = True

    def write_labels(self, split: str, image: Path, size: Size, objects: list[Annotation]) -> None:
        shapes: list[dict[str, Any]] = []
        for index, entry in enumerate(objects):
            self.note_lost_details(entry)
            self.losses["the class of a crowd"] += entry.crowd and entry.label != ANY_CLASS
            label = IGNORED_REGION if entry.crowd else self.name_of(entry.label)
            parts = _to_shapes(entry)
            group = index if len(parts) > 1 else None
            shapes += [{"label": label, "group_id": group, "flags": {}, **part} for part in parts]
        document: dict[str, Any] = {
            "version": "5.4.0",  # the first with mask shapes
            "flags": {},
            "shapes": shapes,
            "imagePath": image.name,
            "imageData": None,
            "imageHeight": size[0],
            "imageWidth": size[1],
        }
        self.output.write(image.with_suffix(".json"), json.dumps(document, ensure_ascii=False))

    def close(self) -> None:
        self.write_lines("labels.txt", self.written_classes)


def _to_shapes(entry: Annotation) -> list[dict[str, Any]]:
    def shape(kind: str, values: Any) -> dict[str, Any]:
        points = [[rounded(x), rounded(y)] for x, y in np.reshape(values, (-1, 2))]
        return {"shape_type": kind, "points": points}

    if isinstance(entry.mask, Polygons):
        return [shape("polygon", ring) for ring in entry.mask.rings]
    if entry.mask is None:
        return [shape("rectangle", entry.box)]
    png = encode_image(entry.mask.pixels.astype(np.uint8), ".png")
    # A mask's second point is its last pixel.
    corners = entry.mask.box() - (0, 0, 1, 1)
    return [shape("mask", corners) | {"mask": base64.b64encode(png).decode()}]
