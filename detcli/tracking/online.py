"""Tracking a stream: frame by frame, with no look ahead."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from detcli.results.frame import Frame
from detcli.structures.instances import Objects
from detcli.tracking.counts import TrackCounter
from detcli.tracking.regions import check_regions
from detcli.tracking.tracker import Tracker
from detcli.tracking.zones import Observation


class OnlineTracking:
    """Tracks the objects of one stream, numbers the tracks from 1, and counts them."""

    def __init__(self, counter: TrackCounter, classes: Sequence[str]) -> None:
        self._counter, self._classes, self._next_number = counter, classes, count(1)
        self._tracker, self._has_started = Tracker(), False
        self._numbers: dict[int | None, int] = {}  # by the tracker's key
        self._next_detection = count()  # It numbers the detections as the tracker does.
        self._undecided: dict[int, Observation] = {}

    def update(self, frame: Frame, found: Objects) -> Objects:
        """Give the detections their `track_ids`. A tentative track's is 0."""
        assert frame.number is not None and frame.seconds is not None
        if not self._has_started:
            check_regions(self._counter.regions, frame.size, frame.origin)
            self._has_started = True
        self._counter.watch(frame.origin, frame.seconds)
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
