"""Tracking within `predict`: frame by frame, with no look ahead."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from detcli.media.images import Pixels
from detcli.results.drawing import Colour, caption_patch, line_width
from detcli.results.sinks.writers import Frame
from detcli.structures.instances import Objects
from detcli.tracking.counts import Tally
from detcli.tracking.tracker import Tracker
from detcli.tracking.zones import Point, Sighting

_LINE_COLOUR: Colour = (255, 230, 0)
_ZONE_COLOUR: Colour = (0, 230, 255)


class Tracking:
    """Numbers a job's tracks from 1, and tells `tally` of them. Each video is tracked afresh."""

    def __init__(self, tally: Tally, classes: Sequence[str]) -> None:
        self._tally, self._classes, self._next_number = tally, classes, count(1)
        self._start_video(None)

    def add(self, frame: Frame, found: Objects) -> list[int | None]:
        """Each detection's track. A photo has none, and nor has a track that is still on trial."""
        if frame.number is None or frame.seconds is None:
            return [None] * len(found)
        if frame.name != self._video:
            self._start_video(frame.name)
        assert found.scores is not None
        step = self._tracker.update(frame.seconds, found)
        self._numbers.update(zip(step.confirmed, self._next_number, strict=False))
        columns = (step.keys, found.boxes.tolist(), found.labels, found.scores.tolist())
        for key, box, label, score in zip(*columns, strict=True):
            sighting = Sighting(frame.number, frame.seconds, box, self._classes[label], score)
            # What a track did on trial counts too, once it has passed.
            self._untold[key].append(sighting)
            for each in self._untold.pop(key) if key in self._numbers else ():
                self._tally.see(frame.origin, self._numbers[key], each)
        for key in step.ended:
            self._untold.pop(key, None)
            if key in self._numbers:
                self._tally.end(self._numbers.pop(key))
        return [self._numbers.get(key) for key in step.keys]

    def draw_counts(self, canvas: Pixels) -> None:
        """Draw the lines and the zones, each with the job's count so far."""
        tally = self._tally
        for index, line in enumerate(tally.lines):
            counts = ", ".join(f"{total} {way}" for way, total in tally.crossings[index].items())
            _draw_shape(canvas, line, f"line {index + 1}: {counts}", _LINE_COLOUR)
        for index, zone in enumerate(tally.zones):
            caption = f"zone {index + 1}: {tally.entries[index]} entries"
            _draw_shape(canvas, zone.corners, caption, _ZONE_COLOUR)

    def _start_video(self, name: Path | None) -> None:
        self._tally.end_all()
        self._video, self._tracker = name, Tracker()
        self._numbers: dict[int, int] = {}  # by the tracker's key
        self._untold = defaultdict[int, list[Sighting]](list)


def _draw_shape(canvas: Pixels, points: Sequence[Point], caption: str, colour: Colour) -> None:
    """The caption stands at the first point, or as near to it as the picture reaches."""
    rounded = np.array(points).round().astype(np.int32)
    cv2.polylines(canvas, [rounded], True, colour, line_width(canvas) + 1, cv2.LINE_AA)
    patch = caption_patch(canvas, caption, colour)
    left, top = np.clip(rounded[0], 0, np.subtract(canvas.shape[1::-1], patch.shape[1::-1]))
    canvas[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
