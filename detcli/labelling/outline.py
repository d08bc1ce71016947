"""`data outline`: from a dataset of boxes to one with model-labelled masks."""

import csv
import hashlib
import io
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.datasets.checks.consistency import all_classes
from detcli.datasets.convert import annotations_of, convert
from detcli.datasets.dataset import Dataset
from detcli.datasets.formats.coco import CocoWriter
from detcli.datasets.formats.writer import Annotation
from detcli.errors import Interrupted, UsageError
from detcli.io.atomic import writing
from detcli.models.hub.sam import SamSegmenter
from detcli.outputs.folder import OutputFolder
from detcli.results.csv_writer import escape_formula
from detcli.runtime.progress import Progress
from detcli.structures import rle
from detcli.structures.masks import Bitmap
from detcli.structures.rle import Rle

log = logging.getLogger(__name__)

UNSURE_FILE = "unsure.csv"
FILES = (*CocoWriter.FILES, UNSURE_FILE)
# It is hidden, so that a folder with only this in it counts as empty, and needs no --force.
_PROGRESS_FILE = ".outlines.jsonl"
# An outline is doubtful if SAM expects a lower IoU than this, or if its own box covers less of the
# label's. Both are judgements.
_LEAST_QUALITY, _LEAST_COVERAGE = 0.8, 0.6

Drawn = list[tuple[Rle, float]]  # For each of an image's bare boxes, its mask and SAM's quality.


class Summary(NamedTuple):
    """How many objects were given to SAM, and how many of them it was unsure of."""

    objects: int
    unsure: int


def check_has_bare_boxes(splits: dict[str, Dataset], path: Path) -> None:
    if not any((~d.objects.has_mask & ~d.objects.crowd).any() for d in splits.values()):
        raise UsageError(f"{path} has no box that lacks a mask, so there is nothing to outline.")


def outline(
    splits: dict[str, Dataset], outliner: SamSegmenter, name: str, output: OutputFolder
) -> Summary:
    """Write the splits as COCO, with a mask by the model `name` for each object that had none.

    The dataset is written only at the end. Until then each image's masks are kept in a file, from
    which a second call goes on.
    """
    progress_file = output.path / _PROGRESS_FILE
    drawn, unsure = _draw_all(splits, outliner, name, progress_file), list[tuple[object, ...]]()

    def with_masks(dataset: Dataset, image: int, classes: Sequence[str]) -> list[Annotation]:
        entries = annotations_of(dataset, image, classes)
        masks = drawn.get(_key(dataset, image, name), [])
        for index, (encoded, quality) in zip(_bare(dataset, image), masks, strict=True):
            entry, mask, area = entries[index], Bitmap.from_rle(encoded), rle.area(encoded)
            if area:
                entries[index] = entry._replace(mask=mask, area=area, outlined_by=name)
            if doubt := _doubt(mask, entry.box, quality):
                place = (
                    escape_formula(str(dataset.path(image))),
                    escape_formula(classes[entry.label]),
                )
                unsure.append((round(quality, 3), *place, *np.round(entry.box, 2), doubt))
        return entries

    with output.all_or_nothing():
        writer = CocoWriter(output, all_classes(splits))
        writer.info["description"] = (
            f"Masks with the attribute mask_model_labelled_by are model-labelled, by {name}."
        )
        convert(splits, writer, with_masks)
        table = io.StringIO()
        heading = ("quality", "image", "class", "x1", "y1", "x2", "y2", "doubt")
        csv.writer(table).writerows([heading, *sorted(unsure)])
        output.write(UNSURE_FILE, table.getvalue().encode("utf-8-sig", "backslashreplace"))
    progress_file.unlink()
    count = sum(len(_bare(d, image)) for d in splits.values() for image in range(len(d)))
    return Summary(count, len(unsure))


def _draw_all(
    splits: dict[str, Dataset], outliner: SamSegmenter, name: str, progress_file: Path
) -> dict[str, Drawn]:
    drawn = _read_progress(progress_file)
    images = [(d, i) for d in splits.values() for i in range(len(d)) if len(_bare(d, i))]
    left = {key: pair for pair in images if (key := _key(*pair, name)) not in drawn}
    if drawn:
        log.info("Going on: %d of %d images are left", len(left), len(images))
    with writing(progress_file):
        progress_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with Progress("Outlining") as progress:
            for done, (key, (dataset, image)) in enumerate(left.items(), start=1):
                boxes = dataset.instances(image, with_masks=False).boxes[_bare(dataset, image)]
                outlines = outliner.outlines(dataset.pixels(image), boxes, margin=0)
                drawn[key] = [(o.mask.to_rle(*dataset.size(image)), o.quality) for o in outlines]
                with writing(progress_file), progress_file.open("a") as file:
                    # It starts with its line break, so that it never joins a line that was cut.
                    file.write("\n" + json.dumps([key, drawn[key]]))
                progress.show(done / len(left), f"{done}/{len(left)} images")
    except KeyboardInterrupt as stop:
        raise Interrupted("Stopped. To go on from here, run the same command again.") from stop
    return drawn


def _read_progress(file: Path) -> dict[str, Drawn]:
    drawn = {}
    for line in file.read_bytes().splitlines() if file.is_file() else ():
        with suppress(ValueError):  # A kill can cut a line short. That image is then done again.
            key, masks = json.loads(line)
            drawn[key] = masks
    return drawn


def _bare(dataset: Dataset, image: int) -> NDArray[np.int64]:
    """Which of an image's objects have only a box."""
    objects, rows = dataset.objects, dataset.rows(image)
    has_mask = [len(objects.polygons[row]) or len(objects.rle_counts[row]) for row in rows]
    return np.flatnonzero(~np.array(has_mask, np.bool_) & ~objects.crowd[rows.start : rows.stop])


def _key(dataset: Dataset, image: int, name: str) -> str:
    """It changes with the photo, its boxes and the model, so stale masks are never reused."""
    boxes = dataset.instances(image, with_masks=False).boxes[_bare(dataset, image)]
    parts = (dataset.images.digests[image], dataset.images.upright[image], boxes)
    return hashlib.sha256(
        b"".join([ascii(name).encode(), *(p.tobytes() for p in parts)])
    ).hexdigest()


def _doubt(mask: Bitmap, box: list[float], quality: float) -> str | None:
    if not mask.pixels.size:
        return "nothing was found, so it has no mask"
    if mask.pixels.size < _LEAST_COVERAGE * (box[2] - box[0]) * (box[3] - box[1]):
        return "the mask is much smaller than the box"
    return "SAM expects a poor fit" if quality < _LEAST_QUALITY else None
