"""Prediction files: `predictions.jsonl` out and in, and COCO's results in."""

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.datasets.checks.problems import MALFORMED, malformed
from detcli.datasets.dataset import Dataset
from detcli.datasets.discovery.image_lookup import PathsByEnding
from detcli.datasets.formats.coco import normalise_id, parse_segmentation
from detcli.datasets.formats.fields import parse_size
from detcli.errors import FileError, listing
from detcli.io.text import class_name, parse_json, read_text
from detcli.results.image_ids import images_by_id
from detcli.runtime.allocator import collector_paused
from detcli.structures import rle
from detcli.structures.instances import Instances, Objects, concatenate, object_array

log = logging.getLogger(__name__)


class Predictions(NamedTuple):
    """The detections of a whole dataset, in one table."""

    images: NDArray[np.int64]  # (D,): each one's image in the dataset
    found: Objects  # labels index `classes`
    classes: Sequence[str]

    @classmethod
    def of_images(cls, per_image: Sequence[Objects], classes: Sequence[str]) -> "Predictions":
        images = np.repeat(np.arange(len(per_image)), [len(found) for found in per_image])
        return cls(images, concatenate(per_image), classes)


class _Detection(NamedTuple):
    """One detection, as either kind of file has it. `image` is its position in the dataset."""

    image: int
    name: str
    score: float
    box: Sequence[float] | None
    mask: Any
    mask_score: float | None


def read_predictions(file: Path, truth: Dataset) -> Predictions:
    """Read COCO results or `predictions.jsonl`, whichever the file holds."""
    text = read_text(file)
    try:
        with collector_paused():
            read = _read_coco if text.lstrip().startswith("[") else _read_lines
            return _table(list(read(text, file, truth)), truth)
    except MALFORMED as error:
        raise FileError(file, malformed("a detection", error)) from error


def _read_coco(text: str, file: Path, truth: Dataset) -> Iterator[_Detection]:
    entries = parse_json(text, file)
    images = images_by_id(truth, {normalise_id(entry["image_id"]) for entry in entries}, file)
    for entry in entries:
        image, category = normalise_id(entry["image_id"]), normalise_id(entry["category_id"])
        if image not in images or category not in truth.category_labels:
            kind, key = ("category", category) if image in images else ("image", image)
            cause = f"has a result for the {kind} {key}, which the dataset lacks. Check --data."
            raise FileError(file, cause)
        box = None
        if entry.get("bbox"):
            x, y, width, height = map(float, entry["bbox"])
            box = (x, y, x + width, y + height)
        name = truth.classes[truth.category_labels[category]]
        mask = parse_segmentation(entry.get("segmentation"))
        yield _Detection(images[image], name, entry["score"], box, mask, entry.get("mask_score"))


def _read_lines(text: str, file: Path, truth: Dataset) -> Iterator[_Detection]:
    """Lines for images outside the split are passed over: a folder often holds all splits."""
    rows = parse_lines(text, file)
    by_image, index = {row["image"]: row for row in rows}, PathsByEnding(r["image"] for r in rows)
    paths = truth.images.paths.texts()
    matched = [by_image.get(_line_for(path, index, file)) for path in paths]
    if missing := [path for path, row in zip(paths, matched, strict=True) if row is None]:
        if len(missing) == len(paths) and rows:
            raise FileError(file, "names none of the dataset's images. Check --data and --split.")
        log.warning(
            "%s has no line for %s; their objects count as missed.", file, listing(missing, 3)
        )
    for image, row in enumerate(matched):
        if row and parse_size(row["height"], row["width"]) != truth.size(image):
            cause = (
                f"gives {row['image']} as {row['width']}x{row['height']}, but its labels were "
                "drawn on another size or rotation. Evaluate with --model instead."
            )
            raise FileError(file, cause)
        for entry in row["detections"] if row else ():
            name, mask = class_name(entry["label"]), entry.get("mask")
            yield _Detection(
                image, name, entry["score"], entry["box"], mask, entry.get("mask_score")
            )


def parse_lines(text: str, file: Path) -> list[Any]:
    """The lines of a `predictions.jsonl`."""
    return [
        _parse_line(line, f"{file}, line {number}")
        for number, line in enumerate(text.split("\n"), start=1)
        if line.strip()
    ]


def _parse_line(line: str, source: str) -> Any:
    """Unlike the faster parser, Python's own takes back a file name that is not UTF-8."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        raise FileError(source, f"is not valid JSON ({error}). Fix or export it again.") from error


def _line_for(path: str, lines: PathsByEnding, file: Path) -> str | None:
    """Of the lines' images with this one's base name, the one that shares most of its folders."""
    if not (ending := lines.shared_ending(path)):
        return None
    if len(same := lines.ending_in(ending)) > 1:
        raise FileError(file, f"has several lines that could be for {path}. Keep one.")
    return same[0]


def _table(detections: list[_Detection], truth: Dataset) -> Predictions:
    labels: dict[str, int] = {}
    masks = _masks(detections, truth.images.sizes.tolist())
    boxes = [
        entry.box or rle.box(_required(mask)) for entry, mask in zip(detections, masks, strict=True)
    ]
    found = Instances(
        np.array(boxes, np.float64).reshape(len(boxes), 4),
        np.array([labels.setdefault(entry.name, len(labels)) for entry in detections], np.int64),
        np.array([float(entry.score) for entry in detections]),
        object_array(masks) if any(masks) or not detections else None,
        np.array([float(e.score if e.mask_score is None else e.mask_score) for e in detections]),
    )
    numbers: list[Any] = [found.boxes, found.scores, found.mask_scores]
    if not all(np.isfinite(values).all() for values in numbers):
        raise ValueError("a box or a score is not a finite number")
    return Predictions(
        np.array([entry.image for entry in detections], np.int64), found, list(labels)
    )


def _required(mask: rle.Rle | None) -> rle.Rle:
    if mask is None:
        raise KeyError("bbox")
    return mask


def _masks(detections: list[_Detection], sizes: list[list[int]]) -> list[rle.Rle | None]:
    encoded = [entry for entry in detections if entry.mask and isinstance(entry.mask, dict)]
    checked = iter(rle.validated([e.mask for e in encoded], [sizes[e.image] for e in encoded]))

    def as_rle(entry: _Detection) -> rle.Rle:
        is_encoded = isinstance(entry.mask, dict)
        return next(checked) if is_encoded else _rasterised(entry.mask, *sizes[entry.image])

    return [as_rle(entry) if entry.mask else None for entry in detections]


def _rasterised(mask: Any, height: int, width: int) -> rle.Rle:
    rings = [np.array(ring, np.float64).reshape(-1, 2) for ring in mask]
    if not all((np.abs(ring) < 1e6).all() for ring in rings):
        raise ValueError("a polygon has a point that is far outside or not a number")
    return rle.from_rings(rings, height, width)
