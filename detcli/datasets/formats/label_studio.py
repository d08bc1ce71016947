"""Label Studio's own JSON and JSON-MIN: a list of tasks, with shapes in percent of the image."""

import cmath
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems, parsing
from detcli.datasets.discovery.folder import DatasetFolder, DiscoveredDataset, is_image
from detcli.datasets.formats.fields import parse_size
from detcli.datasets.formats.label_studio_brush import brush_mask
from detcli.datasets.formats.multi_image import HEAD_BYTES, read_multi_image_files
from detcli.datasets.formats.shapes import cxcywh_to_xyxy, ellipse, warn_of_skipped
from detcli.datasets.records import UNNAMED_CLASS, ImageRecord, ObjectRecord, Splits
from detcli.errors import join_names
from detcli.io.text import read_json

Region = dict[str, Any]  # its shape, its labels and the image's size, in one mapping

_START = r'(?s)\A\s*\[\s*\{.*?"(original_width|was_cancelled|total_annotations|brushlabels)"\s*:'


def find(folder: DatasetFolder) -> list[Path]:
    return folder.label_files(".json", _START, head_bytes=HEAD_BYTES)


def read_splits(source: DiscoveredDataset, config: DataConfig, problems: Problems) -> Splits:
    read = partial(_read_file, max_pixels=config.max_pixels, problems=problems)
    return read_multi_image_files(source, read, problems)


def _read_file(file: Path, max_pixels: int, problems: Problems) -> Iterator[ImageRecord]:
    skipped, waiting = Counter[str](), []
    for task in read_json(file):
        name = _image_name(task.get("data", task))
        with parsing(file, f"a region of {name}"):
            regions = _regions(task, name, file, problems)
            if regions is None:
                waiting.append(Path(name).name)
                continue
            sizes = [parse_size(r["original_height"], r["original_width"]) for r in regions]
            shapes = [_read_shape(region, max_pixels) for region in regions]
        pairs = zip(regions, shapes, strict=True)
        skipped.update(region.get("type", "point") for region, shape in pairs if shape is None)
        yield ImageRecord(file, name, list(filter(None, shapes)), next(iter(sizes), None))
    warn_of_skipped(skipped, file, problems)
    if waiting:
        message = f"left out {len(waiting)} images not yet labelled: {join_names(waiting, 3)}."
        problems.warn("unlabelled-images", file, message)


def _image_name(data: dict[str, Any]) -> str:
    """Find a task's image in an upload's path, a cloud address, or `/data/local-files/?d=PATH`."""
    for value in data.values():
        if isinstance(value, str):
            address = urlsplit(value)
            paths = (*parse_qs(address.query).get("d", ()), unquote(address.path), value)
            if path := next(filter(is_image, paths), None):
                return path
    raise KeyError("image")


def _regions(
    task: dict[str, Any], name: str, file: Path, problems: Problems
) -> list[Region] | None:
    """List a task's regions, or return None if nobody has finished it. Predictions are skipped."""
    if "data" not in task:  # JSON-MIN has a list of regions under the name of each tool.
        lists = [value for value in task.values() if isinstance(value, list)]
        return [r for own in lists for r in own if isinstance(r, dict) and "original_width" in r]
    annotations = task.get("annotations") or task.get("completions") or []
    done = [each for each in annotations if not each.get("was_cancelled")]
    if not done:
        return None
    chosen = next((each for each in done if each.get("ground_truth")), done[-1])
    if len(done) > 1 and not chosen.get("ground_truth"):
        message = (
            f"has {len(done)} annotations of {name}. The last is used; star another to use it."
        )
        problems.warn("several-annotations", file, message)
    # A shape and its label may be two results with one id.
    regions: dict[object, Region] = defaultdict(dict)
    for index, result in enumerate(chosen["result"]):
        if "original_width" in result:
            regions[result.get("id", index)] |= result | result["value"]
    return list(regions.values())


def _read_shape(region: Region, max_pixels: int) -> ObjectRecord | None:
    labels = [value for key, value in region.items() if key.endswith("labels") and value]
    name = labels[0][0] if labels else UNNAMED_CLASS
    height, width = float(region["original_height"]), float(region["original_width"])

    def point(x_key: str, y_key: str) -> complex:
        return complex(float(region[x_key]) * width, float(region[y_key]) * height) / 100

    degrees = float(region.get("rotation") or 0)
    if "rle" in region:
        mask = brush_mask(region["rle"], int(height), int(width), max_pixels)
        return ObjectRecord(name, mask=mask)
    if "points" in region:
        points = [(float(x) * width / 100, float(y) * height / 100) for x, y in region["points"]]
        return ObjectRecord(name, mask=[[value for pair in points for value in pair]])
    if "radiusX" in region:
        centre, radii = point("x", "y"), point("radiusX", "radiusY")
        ring = ellipse(centre.real, centre.imag, radii.real, radii.imag, degrees)
        return ObjectRecord(name, mask=[ring])
    if "height" in region:
        # A rectangle turns about its first corner.
        sides = point("width", "height")
        centre = point("x", "y") + sides / 2 * cmath.exp(1j * math.radians(degrees))
        box = cxcywh_to_xyxy(centre.real, centre.imag, sides.real, sides.imag)
        return ObjectRecord(name, box, rotation=degrees)
    return None
