"""The files that `predict` writes. They grow frame by frame, so an interruption loses little."""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from detcli.datasets.convert import close_writer
from detcli.datasets.formats.registry import WRITERS
from detcli.datasets.formats.voc import VocWriter
from detcli.datasets.formats.writer import Annotation
from detcli.datasets.splits.names import UNSPLIT
from detcli.media.images import Pixels
from detcli.media.video import Playback
from detcli.outputs.folder import OutputFolder
from detcli.structures import rle
from detcli.structures.instances import Objects
from detcli.structures.mask_to_polygons import mask_to_polygons
from detcli.structures.masks import Bitmap, Polygons

log = logging.getLogger(__name__)


class Frame(NamedTuple):
    """An image, or a frame of a video."""

    origin: str  # what the results call it: its file's path, if it has one
    name: Path  # for its outputs: relative, without a suffix, and no other source's
    pixels: Pixels
    number: int | None = None  # in its video, from 0
    seconds: float | None = None
    playback: Playback | None = None
    progress: float | None = None  # the share of the whole job up to here, if the job has an end
    # The job adds these two once the frame has its detections.
    first_id: int = 1  # A job's detections are numbered on from one frame to the next.
    tracks: Sequence[int | None] | None = None  # each detection's, if the job tracks

    @property
    def stem(self) -> str:
        return str(self.name) if self.number is None else f"{self.name}/{self.number:06}"


class Sink(ABC):
    """One kind of file that `predict` writes. It is given each frame in turn, and then closed."""

    @abstractmethod
    def add(self, frame: Frame, found: Objects) -> None: ...

    def close(self) -> None:  # noqa: B027 - Not every output holds something open.
        """Finish the files."""


class PredictionLines(Sink):
    """predictions.jsonl, with a line for each image or frame."""

    FILE = "predictions.jsonl"

    def __init__(self, folder: OutputFolder, classes: Sequence[str]) -> None:
        self._file, self._classes = folder.open_text(self.FILE), classes

    def add(self, frame: Frame, found: Objects) -> None:
        detections = replace(found, classes=self._classes).to_dicts()
        for detection, track in zip(detections, frame.tracks or (), strict=False):
            detection["track"] = track
        line = {
            "image": frame.origin,
            **({} if frame.number is None else {"frame": frame.number, "time": frame.seconds}),
            "width": frame.pixels.shape[1],
            "height": frame.pixels.shape[0],
            "detections": detections,
        }
        self._file.write(json.dumps(line) + "\n")

    def close(self) -> None:
        self._file.close()


class AsDataset(Sink):
    """dataset/, to correct in a labelling tool and train on again."""

    def __init__(
        self, folder: OutputFolder, classes: Sequence[str], format: str, as_polygons: bool
    ) -> None:
        self._writer, self._as_polygons = WRITERS[format](folder, classes, "dataset"), as_polygons
        self._has_bitmaps = False
        self._empty_count, self._first_empty = 0, ""

    @staticmethod
    def files_for(format: str) -> list[str]:
        return [f"dataset/{name}" for name in WRITERS[format].FILES]

    def add(self, frame: Frame, found: Objects) -> None:
        objects = [self._labelled(found, row) for row in range(len(found))]
        if not objects:
            self._empty_count += 1
            self._first_empty = self._first_empty or frame.origin
        size = (frame.pixels.shape[0], frame.pixels.shape[1])
        if frame.number is None:
            self._writer.add(UNSPLIT, Path(frame.origin), size, objects)
        else:
            name = Path(f"{frame.name.name}-{frame.number:06}.png")
            self._writer.add(UNSPLIT, name, size, objects, frame.pixels)

    def _labelled(self, found: Objects, row: int) -> Annotation:
        label = int(found.labels[row])
        if found.masks is None or not (area := rle.area(found.masks[row])):
            return Annotation(label, found.boxes[row].tolist())
        bitmap = Bitmap.from_rle(found.masks[row])
        if self._as_polygons:
            polygons = Polygons(mask_to_polygons(bitmap))
            return Annotation(label, polygons.box().tolist(), polygons, area=area)
        self._has_bitmaps = True
        return Annotation(label, bitmap.box().tolist(), bitmap, area=area)

    def close(self) -> None:
        close_writer(self._writer)
        if self._has_bitmaps and not isinstance(self._writer, VocWriter):
            log.info(
                "The dataset's masks follow every pixel. To drag their corners, pass --polygons."
            )
        if self._empty_count:
            log.warning(
                "%d images have no detections, such as %s, and would train as background. Label "
                "their objects, or delete them from the dataset.",
                *(self._empty_count, self._first_empty),
            )
