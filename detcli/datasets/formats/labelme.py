"""LabelMe: a JSON file of shapes for each image."""

import base64
import math
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems, parsing
from detcli.datasets.discovery.folder import DatasetFolder, DiscoveredDataset
from detcli.datasets.formats.fields import parse_flag, parse_size
from detcli.datasets.formats.per_image import Pair, pair_with_images, read_pairs, split_pairs
from detcli.datasets.formats.shapes import bounding_box, ellipse, merge_shapes, warn_of_skipped
from detcli.datasets.records import ImageRecord, Labels, ObjectRecord, Splits
from detcli.io.text import read_json, read_lines
from detcli.media.pillow_formats import open_image
from detcli.structures.masks import Bitmap


def find(folder: DatasetFolder) -> list[Path]:
    return folder.label_files(".json", r'"(shapes|imageData)"\s*:', or_named_like_image=True)


def read_splits(source: DiscoveredDataset, config: DataConfig, problems: Problems) -> Splits:
    folder = source.folder
    read = partial(_read_file, config=config, problems=problems)

    def read_split(pairs: list[Pair]) -> Labels:
        records = read_pairs(folder, pairs, read, problems)
        for record in records:  # LabelMe saves a file once an image has been worked on.
            record.is_waiting = not record.label_file
        return Labels(records, _declared_classes(folder))

    groups = split_pairs(folder, pair_with_images(folder, source.label_files), problems)
    return {name: partial(read_split, pairs) for name, pairs in groups.items()}


def _declared_classes(folder: DatasetFolder) -> list[str]:
    """Read the list of classes that LabelMe takes as `--labels`."""
    file = folder.root / "labels.txt"
    return [name for name in read_lines(file) if name != "_background_"] if file.is_file() else []


def _read_file(file: Path, config: DataConfig, problems: Problems) -> ImageRecord:
    document = read_json(file)
    size = parse_size(document.get("imageHeight"), document.get("imageWidth"))
    groups, skipped = defaultdict(list), Counter[str]()
    for index, shape in enumerate(document["shapes"]):
        label = f" ({shape.get('label')})" if isinstance(shape, dict) else ""
        with parsing(file, f"shape {index + 1}{label}"):
            record = _read_shape(shape, file, config)
        if record:
            record.difficult = parse_flag(shape.get("difficult"))  # X-AnyLabeling has it.
            group = shape.get("group_id")
            groups[index if group is None else (record.name, str(group))].append(record)
        else:
            skipped[shape["shape_type"]] += 1
    warn_of_skipped(skipped, file, problems)
    return ImageRecord(
        file,
        name=str(document.get("imagePath") or file.stem),
        objects=[merge_shapes(parts, size) for parts in groups.values()],
        size=size,
        path=str(file) if document.get("imageData") else None,  # unless the image itself is found
    )


def _read_shape(shape: dict[str, Any], file: Path, config: DataConfig) -> ObjectRecord | None:
    if any(None in point for point in shape["points"]):
        raise ValueError("a coordinate is null")
    name, points = shape["label"], [(float(x), float(y)) for x, y in shape["points"]]
    match shape.get("shape_type") or "polygon":
        case "rectangle" | "cuboid":
            return ObjectRecord(name, box=bounding_box(points))
        case "polygon" | "oriented_rectangle" | "rotation" | "quadrilateral":
            return ObjectRecord(name, mask=[[value for point in points for value in point]])
        case "circle":
            centre, on_rim = points
            radius = math.dist(centre, on_rim)
            return ObjectRecord(name, mask=[ellipse(*centre, radius, radius)])
        case "mask":
            with open_image(base64.b64decode(shape["mask"]), file, config.max_pixels) as image:
                pixels = np.asarray(image.convert("L")) > 0
            corner = np.clip(bounding_box(points)[:2], -(2**30), 2**30).tolist()
            left, top = map(round, corner)
            return ObjectRecord(name, mask=Bitmap(pixels, left, top))
    return None
