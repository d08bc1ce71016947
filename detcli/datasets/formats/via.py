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
from detcli.datasets.formats.multi_image import read_multi_image_files
from detcli.datasets.formats.shapes import ellipse, warn_of_skipped
from detcli.datasets.records import UNNAMED_CLASS, ImageRecord, ObjectRecord, Splits
from detcli.errors import join_names
from detcli.io.text import read_json

# VIA has no classes, only attributes that each user names. These are the usual names.
_CLASS_WORDS = ("class", "label", "category", "name", "type", "object", "species")


def find(folder: DatasetFolder) -> list[Path]:
    keys = r'"(shape_attributes|file_attributes|_via_img_metadata|base64_img_data)"\s*:'
    return folder.label_files(".json", rf"(?s)\A\s*[{{\[].*?{keys}", head_bytes=1 << 14)


def read_splits(source: DiscoveredDataset, config: DataConfig, problems: Problems) -> Splits:
    return read_multi_image_files(source, partial(_read_file, problems=problems), problems)


def _read_file(file: Path, problems: Problems) -> Iterator[ImageRecord]:
    document = read_json(file)
    project = document if "_via_img_metadata" in document else {"_via_img_metadata": document}
    images = _as_list(project["_via_img_metadata"])
    regions = [region for image in images for region in _as_list(image["regions"])]
    attributes = [region.get("region_attributes") or {} for region in regions]
    key = _class_attribute(attributes, file, problems)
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
        yield ImageRecord(file, str(image["filename"]).strip(), objects)
    warn_of_skipped(skipped, file, problems)


def _as_list(entries: Any) -> list[Any]:
    """Return the entries, which VIA 1 keeps in a mapping and VIA 2 in a list."""
    return list(entries.values() if isinstance(entries, dict) else entries or ())


def _as_text(value: Any) -> str:
    """Turn an attribute into text. Check boxes are a mapping of those that are ticked."""
    if isinstance(value, dict):
        return "+".join(sorted(option for option, is_ticked in value.items() if is_ticked))
    return "" if value is None else str(value).strip()


def _class_attribute(
    attributes: list[dict[str, Any]], file: Path, problems: Problems
) -> str | None:
    """Pick the attribute that holds the class: a common one, named most like a class."""
    uses = Counter(key for own in attributes for key, value in own.items() if _as_text(value))

    def rank(key: str) -> tuple[bool, int]:
        places = (place for place, word in enumerate(_CLASS_WORDS) if word in key.lower())
        return 2 * uses[key] < max(uses.values()), next(places, len(_CLASS_WORDS))

    key = min(uses, key=rank, default=None)
    if len(uses) > 1:
        message = (
            f"its regions have the attributes {join_names(uses)}, and {key} is taken as the "
            "class. To use another, delete the rest in VIA and export again."
        )
        problems.warn("several-attributes", file, message)
    return key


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
