"""Tracking the detections of a saved `predictions.jsonl`."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detcli.datasets.checks.problems import MALFORMED, malformed
from detcli.errors import FileError
from detcli.io.text import class_name, read_text
from detcli.results.predictions import parse_lines
from detcli.structures.instances import Instances, Objects
from detcli.tracking.counts import Tally
from detcli.tracking.offline import track_whole_video
from detcli.tracking.zones import Sighting


class SavedFrame(NamedTuple):
    """A line of the file. A photo's has no number and no time."""

    line: dict[str, Any]
    found: Objects
    number: int | None
    seconds: float


class Saved(NamedTuple):
    """The lines of each video in order, and of each photo alone."""

    inputs: list[list[SavedFrame]]
    classes: list[str]

    @property
    def frame_count(self) -> int:
        return sum(len(frames) for frames in self.inputs if frames[0].number is not None)


def read_saved(file: Path) -> Saved:
    """Boxes that an earlier tracking filled in are left out."""
    labels: dict[str, int] = {}
    by_input = defaultdict[str, list[SavedFrame]](list)
    try:
        for line in parse_lines(read_text(file), file):
            by_input[str(line["image"])].append(_frame(line, labels))
    except MALFORMED as error:
        raise FileError(file, malformed("a line", error)) from error
    inputs = []
    for name, frames in by_input.items():
        for is_photo, group in groupby(frames, lambda frame: frame.number is None):
            own = sorted(group, key=lambda frame: frame.seconds)
            if not is_photo and any(a.seconds == b.seconds for a, b in pairwise(own)):
                cause = f"has two lines for one time of {name}. Give each job a file of its own."
                raise FileError(file, cause)
            inputs += [[frame] for frame in own] if is_photo else [own]
    saved = Saved(inputs, list(labels))
    if not saved.frame_count:
        raise FileError(file, "has no frames of a video. Run `detcli predict` on a video first.")
    return saved


def _frame(line: dict[str, Any], labels: dict[str, int]) -> SavedFrame:
    line["detections"] = entries = [e for e in line["detections"] if not e.get("filled")]
    boxes = np.array([entry["box"] for entry in entries], np.float64).reshape(len(entries), 4)
    scores = np.array([float(entry["score"]) for entry in entries])
    names = [class_name(entry["label"]) for entry in entries]
    own = np.array([labels.setdefault(name, len(labels)) for name in names], np.int64)
    is_photo = line.get("frame") is None
    number, seconds = (None, 0.0) if is_photo else (int(line["frame"]), float(line["time"]))
    if not (np.abs(np.concatenate([boxes.ravel(), scores, [seconds]])) < 1e12).all():
        raise ValueError("a box, a score or a time is not a finite number")
    return SavedFrame(line, Instances(boxes, own, scores), number, seconds)


def tracked_lines(saved: Saved, tally: Tally) -> Iterator[str]:
    """The file's lines again, with each detection's track and with the gaps filled."""
    numbers = count(1)
    for frames in saved.inputs:
        for frame in frames:
            for entry in frame.line["detections"]:
                entry["track"] = None
        if frames[0].number is not None:
            _track_video(frames, saved.classes, tally, numbers)
        yield from (json.dumps(frame.line) + "\n" for frame in frames)


def _track_video(
    frames: list[SavedFrame], classes: list[str], tally: Tally, numbers: Iterator[int]
) -> None:
    times = np.array([frame.seconds for frame in frames])
    tracks = track_whole_video(times, [frame.found for frame in frames])
    # The tally is told frame by frame, so that its rows come in the order of time.
    starting = defaultdict[int, list[int]](list)
    for index, track in enumerate(tracks):
        starting[track.frames[0]].append(index)
    open_numbers: dict[int, int] = {}
    for position, frame in enumerate(frames):
        open_numbers.update(zip(starting.pop(position, ()), numbers, strict=False))
        for index, number in list(open_numbers.items()):
            track, entries = tracks[index], frame.line["detections"]
            at, name = position - track.frames[0], classes[track.label]
            row, box, score = track.rows[at], track.boxes[at].tolist(), float(track.scores[at])
            if row < 0:
                guess = {"label": name, "score": score, "box": [round(side, 2) for side in box]}
                entries.append(guess | {"mask": None, "mask_score": None, "filled": True})
            entries[row]["track"] = number
            sighting = Sighting(frame.number or 0, frame.seconds, box, name, score, row < 0)
            tally.see(frame.line["image"], number, sighting)
            if position == track.frames[-1]:
                tally.end(open_numbers.pop(index))
