"""LabelMe: a JSON file of shapes for each image."""

import base64
import json
import math
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems, parsing
from detcli.datasets.dataset import ANY_CLASS, IGNORED_REGION
from detcli.datasets.discovery.folder import DatasetFolder, DiscoveredDataset
from detcli.datasets.formats.fields import parse_flag, parse_size
from detcli.datasets.formats.per_image import Pair, pair_with_images, read_pairs, split_pairs
from detcli.datasets.formats.shapes import bounding_box, ellipse, merge_shapes, warn_of_skipped
from detcli.datasets.formats.writer import Annotation, DatasetWriter, Size, rounded
from detcli.datasets.records import ImageRecord, Labels, ObjectRecord, Splits
from detcli.errors import join_names
from detcli.io.text import read_json, read_lines
from detcli.media.images import encode_image, open_image
from detcli.structures.masks import Bitmap, Polygons


def find(folder: DatasetFolder) -> list[Path]:
    return folder.label_files(".json", r'"(shapes|imageData)"\s*:', or_named_like_image=True)


def read_splits(source: DiscoveredDataset, config: DataConfig, problems: Problems) -> Splits:
    folder = source.folder
    read = partial(_read_file, config=config, problems=problems)

    def read_split(pairs: list[Pair]) -> Labels:
        records = read_pairs(folder, pairs, read, problems)
        # LabelMe saves a file only once an image has been worked on.
        waiting = [Path(record.name).name for record in records if not record.label_file]
        if waiting:
            message = f"left out {len(waiting)} images not yet labelled: {join_names(waiting, 3)}."
            problems.warn("unlabelled-images", folder.path, message)
        labelled = [record for record in records if record.label_file]
        return Labels(labelled, _declared_classes(folder))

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
