"""The VGG Image Annotator (VIA), versions 1 and 2: its exported JSON, or a saved project."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems, parsing
from detcli.datasets.discovery.folder import DatasetFolder, DiscoveredDataset
from detcli.datasets.formats.class_field import guess_field, named_field, report_guess
from detcli.datasets.formats.multi_image import read_multi_image_files
from detcli.datasets.formats.shapes import ellipse, warn_of_skipped
from detcli.datasets.records import UNNAMED_CLASS, ImageRecord, ObjectRecord, Splits
from detcli.io.text import read_json


def find(folder: DatasetFolder) -> list[Path]:
    keys = r'"(shape_attributes|file_attributes|_via_img_metadata|base64_img_data)"\s*:'
    return folder.label_files(".json", rf"(?s)\A\s*[{{\[].*?{keys}", head_bytes=1 << 14)


def read_splits(source: DiscoveredDataset, config: DataConfig, problems: Problems) -> Splits:
    read = partial(_read_file, class_field=config.class_field, problems=problems)
    return read_multi_image_files(source, read, problems)


def _read_file(file: Path, class_field: str | None, problems: Problems) -> Iterator[ImageRecord]:
    document = read_json(file)
    project = document if "_via_img_metadata" in document else {"_via_img_metadata": document}
    images = _as_list(project["_via_img_metadata"])
    attributes = []
    for number, image in enumerate(images, start=1):
        with parsing(file, f"image {number}"):
            name = image["filename"]
        with parsing(file, f"the entry of {name}"):
            regions = _as_list(image["regions"])
            attributes += [dict(region.get("region_attributes") or {}) for region in regions]
    # VIA has no classes, only attributes that each user names.
    keys = dict.fromkeys(key for own in attributes for key in own)
    fields = {key: [_as_text(own.get(key)) for own in attributes] for key in keys}
    key, guessed = named_field(fields, class_field, file, problems), None
    if key is None and (key := guess_field(fields)) and sum(map(any, fields.values())) > 1:
        report_guess(key, fields, file, problems)
        guessed = key
    # A drop-down list stores an option's id, and the project says what it stands for.
    options = project.get("_via_attributes", {}).get("region", {}).get(key, {}).get("options", {})
    skipped = Counter[str]()
    for image in images:
        objects = []
        for number, region in enumerate(_as_list(image["regions"]), start=1):
            with parsing(file, f"region {number} of {image['filename']}"):
                name = _as_text((region.get("region_attributes") or {}).get(key))
                if name.isdecimal():
                    name = options.get(name) or name
                name = UNNAMED_CLASS if key is None else name
                record = _read_shape(name, region["shape_attributes"])
            if record:
                objects.append(record)
            else:
                skipped[region["shape_attributes"]["name"]] += 1
        yield ImageRecord(file, str(image["filename"]).strip(), objects, guessed_field=guessed)
    warn_of_skipped(skipped, file, problems)


def _as_list(entries: Any) -> list[Any]:
    """Return the entries, which VIA 1 keeps in a mapping and VIA 2 in a list."""
    return list(entries.values() if isinstance(entries, dict) else entries or ())


def _as_text(value: Any) -> str:
    """Turn an attribute into text. Check boxes are a mapping of those that are ticked."""
    if isinstance(value, dict):
        return "+".join(sorted(option for option, is_ticked in value.items() if is_ticked))
    return "" if value is None else str(value).strip()


def _read_shape(name: str, shape: dict[str, Any]) -> ObjectRecord | None:
    def numbers(*keys: str) -> list[float]:
        return [float(shape[key]) for key in keys]

    match shape["name"]:
        case "rect":
            x, y, width, height = numbers("x", "y", "width", "height")
            return ObjectRecord(name, (x, y, x + width, y + height))
        case "polygon" | "polyline":
            points = list(zip(shape["all_points_x"], shape["all_points_y"], strict=True))
            if shape["name"] == "polyline" and not _is_closed(points):
                return None
            return ObjectRecord(name, mask=[[float(value) for point in points for value in point]])
        case "circle":
            x, y, radius = numbers("cx", "cy", "r")
            return ObjectRecord(name, mask=[ellipse(x, y, radius, radius)])
        case "ellipse":
            x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
            degrees = math.degrees(float(shape.get("theta") or 0))
            return ObjectRecord(name, mask=[ellipse(x, y, rx, ry, degrees)])
        case "point":
            return None
    raise ValueError(f"VIA has no shape {shape['name']!r}")


def _is_closed(points: list[tuple[float, float]]) -> bool:
    """Whether a line ends near its start. People outline objects with the line tool too."""
    if len(points) < 4:
        return False
    return math.dist(points[0], points[-1]) <= max(math.dist(points[0], p) for p in points) / 3
