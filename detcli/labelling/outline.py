"""`data outline`: from a dataset of boxes to one with model-labelled masks."""

import hashlib
import json
import logging
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detcli.config.loader import Settings, with_settings
from detcli.config.schema import Config
from detcli.datasets.checks.consistency import all_classes
from detcli.datasets.convert import annotations_of, convert
from detcli.datasets.dataset import Dataset
from detcli.datasets.reader import read_dataset
from detcli.datasets.splits.drafts import DRAFTS_FILE
from detcli.datasets.writers.base import Annotation
from detcli.datasets.writers.coco import CocoWriter
from detcli.errors import Interrupted, UsageError
from detcli.io.atomic import writing
from detcli.models.devices import choose_device
from detcli.models.hub.sam import SamSegmenter
from detcli.outputs.dataset_copy import record_drafts
from detcli.outputs.overwrite_guard import Inputs, claim_folder
from detcli.results.csv_writer import CsvWriter
from detcli.runtime.progress import Progress
from detcli.structures import rle
from detcli.structures.masks import Bitmap
from detcli.structures.rle import Rle

log = logging.getLogger(__name__)

UNSURE_FILE = "unsure.csv"
_UNSURE_COLUMNS = ("quality", "image", "class", "x1", "y1", "x2", "y2", "doubt")
_FILES = (*CocoWriter.FILES, UNSURE_FILE, DRAFTS_FILE)
# It is hidden, so that a folder with only this in it counts as empty, and needs no --force.
_PROGRESS_FILE = ".outlines.jsonl"
# An outline is doubtful if SAM expects a lower IoU than this, or if its own box covers less of the
# label's. Both are judgements.
_LEAST_QUALITY, _LEAST_COVERAGE = 0.8, 0.6

ScoredMasks = list[tuple[Rle, float]]  # SAM's mask and quality for each box of an image


def outline_dataset(
    path: Path, dest: Path, device: str, settings: Settings, force: bool
) -> tuple[int, int]:
    """Copy a dataset as COCO, with SAM's mask for each box. Count the boxes, and the unsure masks.

    The dataset is written only at the end. Until then each image's masks are kept in a file, from
    which a second call goes on.
    """
    config = with_settings(Config(), settings, ["data", "predict"])
    output = claim_folder(dest, "dataset", _FILES, Inputs.of_data(config.data), force)
    splits, name = read_dataset(path, config.data), config.predict.outline_model
    count = sum(int((~d.objects.has_mask & ~d.objects.crowd).sum()) for d in splits.values())
    if not count:
        raise UsageError(f"{path} has no box that lacks a mask, so there is nothing to outline.")
    progress_file = dest / _PROGRESS_FILE
    drawn = _segment_all(splits, SamSegmenter(name, choose_device(device)), name, progress_file)
    unsure: list[tuple[object, ...]] = []

    def with_masks(dataset: Dataset, image: int, classes: Sequence[str]) -> list[Annotation]:
        entries = annotations_of(dataset, image, classes)
        masks = drawn.get(_cache_key(dataset, image, name), [])
        for index, (encoded, quality) in zip(_unmasked(dataset, image), masks, strict=True):
            entry, mask, area = entries[index], Bitmap.from_rle(encoded), rle.area(encoded)
            if area:
                entries[index] = entry._replace(mask=mask, area=area, outlined_by=name)
            if doubt := _reason_to_review(mask, entry.box, quality):
                place = str(dataset.path(image)), classes[entry.label]
                unsure.append((round(quality, 3), *place, *np.round(entry.box, 2), doubt))
        return entries

    with output.all_or_nothing():
        writer = CocoWriter(output, all_classes(splits))
        writer.info["description"] = (
            f"Masks with the attribute mask_model_labelled_by are model-labelled, by {name}."
        )
        convert(splits, writer, with_masks)
        record_drafts(output, splits, config.data)
        with closing(CsvWriter(output, UNSURE_FILE, _UNSURE_COLUMNS)) as table:
            for row in sorted(unsure):
                table.add(*row)
    progress_file.unlink()
    return count, len(unsure)


def _segment_all(
    splits: dict[str, Dataset], segmenter: SamSegmenter, name: str, progress_file: Path
) -> dict[str, ScoredMasks]:
    """Segment every image that `progress_file` lacks. Return all the masks, by cache key."""
    drawn = _read_progress(progress_file)
    images = [(d, i) for d in splits.values() for i in range(len(d)) if len(_unmasked(d, i))]
    by_key = {_cache_key(dataset, image, name): (dataset, image) for dataset, image in images}
    left = {key: pair for key, pair in by_key.items() if key not in drawn}
    if drawn:
        log.info("Going on: %d of %d images are left", len(left), len(images))
    with writing(progress_file):
        progress_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with Progress("Outlining") as progress:
            for done, (key, (dataset, image)) in enumerate(left.items(), start=1):
                boxes = dataset.instances(image, with_masks=False).boxes[_unmasked(dataset, image)]
                outlines = segmenter.outlines(dataset.pixels(image), boxes, margin=0)
                drawn[key] = [(o.mask.to_rle(*dataset.size(image)), o.quality) for o in outlines]
                with writing(progress_file), progress_file.open("a") as file:
                    # It starts with its line break, so that it never joins a line that was cut.
                    file.write("\n" + json.dumps([key, drawn[key]]))
                progress.show(done / len(left), f"{done}/{len(left)} images")
    except KeyboardInterrupt as stop:
        raise Interrupted("Stopped. To go on from here, run the same command again.") from stop
    return drawn


def _read_progress(file: Path) -> dict[str, ScoredMasks]:
    drawn = {}
    for line in file.read_bytes().splitlines() if file.is_file() else ():
        with suppress(ValueError):  # A kill can cut a line short. That image is then done again.
            key, masks = json.loads(line)
            drawn[key] = masks
    return drawn


def _unmasked(dataset: Dataset, image: int) -> NDArray[np.int64]:
    """Which of an image's objects have only a box."""
    objects, rows = dataset.objects, dataset.rows(image)
    has_mask = [len(objects.polygons[row]) or len(objects.rle_counts[row]) for row in rows]
    return np.flatnonzero(~np.array(has_mask, np.bool_) & ~objects.crowd[rows.start : rows.stop])


def _cache_key(dataset: Dataset, image: int, name: str) -> str:
    """Hash the photo, its boxes and the model, so that stale masks are never reused."""
    boxes = dataset.instances(image, with_masks=False).boxes[_unmasked(dataset, image)]
    parts = (dataset.images.digests[image], dataset.images.upright[image], boxes)
    return hashlib.sha256(ascii(name).encode() + b"".join(p.tobytes() for p in parts)).hexdigest()


def _reason_to_review(mask: Bitmap, box: list[float], quality: float) -> str | None:
    """Why a person should look at this mask, or None if there is no reason."""
    if not mask.pixels.size:
        return "nothing was found, so it has no mask"
    if mask.pixels.size < _LEAST_COVERAGE * (box[2] - box[0]) * (box[3] - box[1]):
        return "the mask is much smaller than the box"
    return "SAM expects a poor fit" if quality < _LEAST_QUALITY else None
