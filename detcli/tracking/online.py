"""Tracking within `predict`: frame by frame, with no look ahead."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from detcli.media.images import Pixels
from detcli.results.drawing import Colour, caption_patch, line_width
from detcli.results.frame import Frame
from detcli.structures.instances import Objects
from detcli.tracking.counts import TrackCounter
from detcli.tracking.tracker import Tracker
from detcli.tracking.zones import Observation, Point, Regions

_LINE_COLOUR: Colour = (255, 230, 0)
_ZONE_COLOUR: Colour = (0, 230, 255)


class OnlineTracking:
    """Tracks each of a job's videos afresh, numbers the tracks from 1, and counts them."""

    def __init__(self, counter: TrackCounter, classes: Sequence[str]) -> None:
        self._counter, self._classes, self._next_number = counter, classes, count(1)
        self._start_video(None)

    def update(self, frame: Frame, found: Objects) -> Objects:
        """Give the detections their `track_ids`. A photo's are 0, as are a tentative track's."""
        if frame.number is None or frame.seconds is None:
            return replace(found, track_ids=np.zeros(len(found), np.int64))
        if frame.name != self._video:
            regions = Regions(self._counter.lines, self._counter.zones)
            regions.check_frame(frame.size, frame.origin)
            self._start_video(frame.name)
        assert found.scores is not None
        step = self._tracker.update(frame.seconds, found, frame.size)
        # What an object did before its track was confirmed counts too.
        for key, earlier in step.confirmed.items():
            self._numbers[key] = next(self._next_number)
            for detection in earlier:
                self._counter.update(frame.origin, self._numbers[key], self._undecided[detection])
        track_ids = [self._numbers.get(key, 0) for key in step.keys]
        columns = (track_ids, found.boxes.tolist(), found.labels, found.scores.tolist())
        for track_id, box, label, score in zip(*columns, strict=True):
            name = self._classes[label]
            observation = Observation(
                frame.number, frame.seconds, box, name, score, frame_size=frame.size
            )
            self._undecided[next(self._next_detection)] = observation
            if track_id:
                self._counter.update(frame.origin, track_id, observation)
        self._undecided = {detection: self._undecided[detection] for detection in step.undecided}
        for key in step.ended:
            self._counter.end(self._numbers.pop(key))
        return replace(found, track_ids=np.array(track_ids, np.int64))

    def draw_counts(self, canvas: Pixels) -> None:
        """Draw the lines and the zones, each with the job's count so far."""
        for index, line in enumerate(self._counter.lines):
            caption = f"line {index + 1}: {self._counter.crossing_totals(index)}"
            _draw_shape(canvas, line, caption, _LINE_COLOUR)
        for index, zone in enumerate(self._counter.zones):
            caption = f"zone {index + 1}: {self._counter.entries[index]} entries"
            _draw_shape(canvas, zone.corners, caption, _ZONE_COLOUR)

    def _start_video(self, name: Path | None) -> None:
        self._counter.end_all()
        self._video, self._tracker = name, Tracker()
        self._numbers: dict[int | None, int] = {}  # by the tracker's key
        self._next_detection = count()  # It numbers the detections as the tracker does.
        self._undecided: dict[int, Observation] = {}


def _draw_shape(canvas: Pixels, points: Sequence[Point], caption: str, colour: Colour) -> None:
    """Draw a line or a polygon, with a caption as near to its first point as fits."""
    rounded = np.array(points).round().astype(np.int32)
    cv2.polylines(canvas, [rounded], True, colour, line_width(canvas) + 1, cv2.LINE_AA)
    patch = caption_patch(canvas, caption, colour)
    left, top = np.clip(rounded[0], 0, np.subtract(canvas.shape[1::-1], patch.shape[1::-1]))
    canvas[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
