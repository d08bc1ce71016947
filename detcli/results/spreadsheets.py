"""Counts and areas, for a spreadsheet."""

import csv
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli.files import OutputFolder
from detcli.results.writers import Frame, Output
from detcli.structures import rle
from detcli.structures.instances import Objects

_OBJECT_COLUMNS = ("class", "score", "x1", "y1", "x2", "y2", "area", "centroid_x", "centroid_y")


class Spreadsheets(Output):
    """objects.csv has a row for each detection, and images.csv one for each image."""

    FILES = ("objects.csv", "images.csv")

    def __init__(self, folder: OutputFolder, classes: Sequence[str]) -> None:
        self._classes = classes
        # Excel takes a file for UTF-8 only if it has a byte-order mark.
        self._files = [folder.open_text(name, "utf-8-sig") for name in self.FILES]
        self._objects, self._images = map(csv.writer, self._files)
        self._objects.writerow(["image", "frame", *_OBJECT_COLUMNS])
        by_class = [f"{figure} {name}" for name in classes for figure in ("count", "area")]
        self._images.writerow(["image", "frame", "width", "height", "objects", *by_class])

    def add(self, frame: Frame, found: Objects) -> None:
        assert found.scores is not None
        place = [as_text(frame.origin), frame.number]
        areas, centroids = areas_and_centroids(found)
        geometry = np.column_stack([found.boxes, areas, centroids]).round(2).tolist()
        for label, score, figures in zip(
            found.labels, found.scores.tolist(), geometry, strict=True
        ):
            self._objects.writerow(
                [*place, as_text(self._classes[label]), round(score, 4), *figures]
            )
        counts = np.bincount(found.labels, None, len(self._classes)).tolist()
        totals = np.bincount(found.labels, areas, len(self._classes)).round(2).tolist()
        by_class = chain.from_iterable(zip(counts, totals, strict=True))
        self._images.writerow([*place, *frame.pixels.shape[1::-1], len(found), *by_class])

    def close(self) -> None:
        try:
            self._files[0].close()
        finally:
            self._files[1].close()


def areas_and_centroids(found: Objects) -> tuple[NDArray[Any], NDArray[Any]]:
    """(N,) in pixels and (N, 2) of x, y: of the masks if there are any, and else of the boxes."""
    boxes = found.boxes.astype(np.float64)
    areas, centroids = (boxes[:, 2:] - boxes[:, :2]).prod(1), (boxes[:, :2] + boxes[:, 2:]) / 2
    if found.masks is not None:
        areas, of_masks = rle.areas_and_centroids(found.masks.tolist())
        centroids = np.where(areas[:, None] > 0, of_masks, centroids)
    return areas, centroids


def as_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe keeps it text."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text
