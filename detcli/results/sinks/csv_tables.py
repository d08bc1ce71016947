"""Counts and measurements, for a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli.outputs.folder import OutputFolder
from detcli.results.csv_writer import CSV_ENCODING, CsvWriter, flag
from detcli.results.frame import Frame
from detcli.results.measurements import PixelSize, covered_area, measure
from detcli.results.sinks.crops import CropSink
from detcli.results.sinks.interface import Sink
from detcli.structures.instances import Objects

_GEOMETRY = ("x1", "y1", "x2", "y2", "area", "centroid_x", "centroid_y")
_LENGTHS = ("perimeter", "length", "width")


class CsvSink(Sink):
    """objects.csv has a row for each detection, and images.csv one for each image."""

    FILES = ("objects.csv", "images.csv")

    def __init__(
        self,
        folder: OutputFolder,
        classes: Sequence[str],
        pixel_size: PixelSize | None = None,
        crops: CropSink | None = None,
    ) -> None:
        self._classes, self._pixel_size, self._crops = classes, pixel_size, crops
        by_class = [f"{figure} {name}" for name in classes for figure in ("count", "area")]
        of_objects = ["class", "score", *_GEOMETRY, *_LENGTHS, "id", "time", "track", "crop"]
        of_images = ["width", "height", "objects", *by_class, "time"]
        if pixel_size:
            unit = pixel_size.unit
            of_objects += [f"area_{unit}2", *(f"{name}_{unit}" for name in _LENGTHS)]
            of_images += [f"area_{unit}2 {name}" for name in classes]
        of_images += ["unfamiliar", "capped", "tile"]
        self._objects = CsvWriter(folder, self.FILES[0], ["image", "frame", *of_objects])
        self._images = CsvWriter(folder, self.FILES[1], ["image", "frame", *of_images])

    def add(self, frame: Frame, found: Objects) -> None:
        assert found.scores is not None
        areas, centroids, lengths = measure(found)
        geometry = np.column_stack([found.boxes, areas, centroids, lengths]).round(2).tolist()
        for row, label in enumerate(found.labels.tolist()):
            self._objects.add(
                frame.origin,
                frame.number,
                self._classes[label],
                round(float(found.scores[row]), 4),
                *geometry[row],
                frame.first_id + row,
                frame.seconds,
                None if found.track_ids is None else int(found.track_ids[row]) or None,
                self._crops.file_for(frame, row, label).as_posix() if self._crops else None,
                *self._in_units(areas[row : row + 1], dimensions=2),
                *self._in_units(lengths[row], dimensions=1),
            )
        counts = np.bincount(found.labels, None, len(self._classes)).tolist()
        totals = np.zeros(len(self._classes))
        for label in np.unique(found.labels):
            totals[label] = covered_area(found[found.labels == label])
        self._images.add(
            frame.origin,
            frame.number,
            *reversed(frame.size),
            len(found),
            *chain.from_iterable(zip(counts, totals.round(2).tolist(), strict=True)),
            frame.seconds,
            *self._in_units(totals, dimensions=2),
            flag(found.unfamiliar),
            flag(frame.is_capped),
            frame.tile_side,
        )

    def close(self) -> None:
        try:
            self._objects.close()
        finally:
            self._images.close()

    def _in_units(self, values: NDArray[Any], dimensions: int) -> list[float]:
        """Convert pixels to real units, to six digits. Gives no cells without a pixel size."""
        if self._pixel_size is None:
            return []
        return [float(f"{value:.6g}") for value in values * self._pixel_size.length**dimensions]


def fill_in_tracks(folder: OutputFolder, tracks: Iterable[int | None]) -> None:
    """Fill the `track` column of a finished objects.csv, from the track of each `id` in turn."""
    name, numbered = CsvSink.FILES[0], enumerate(tracks, start=1)
    with (
        folder.replacing_text(name, CSV_ENCODING) as new,
        (folder.path / name).open(encoding=CSV_ENCODING, newline="") as old,
    ):
        rows = csv.DictReader(old)
        writer = csv.DictWriter(new, rows.fieldnames or ())
        writer.writeheader()
        for row in rows:
            # A frame that could not be measured has no rows, so some ids may be passed over.
            track = next((track for id, track in numbered if id == int(row["id"])), None)
            writer.writerow(row | {"track": track})
