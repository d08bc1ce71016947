"""The job of `detcli track`: tracking the detections of a `predictions.jsonl`."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np

from detcli.errors import FileError
from detcli.io.text import read_text
from detcli.outputs.overwrite_guard import Inputs, claim_folder
from detcli.results.prediction_record import PREDICTIONS_FILE, PredictionRecord
from detcli.runtime.allocator import collector_paused
from detcli.structures.instances import Objects
from detcli.tracking.counts import TrackCounter
from detcli.tracking.offline import track_whole_video
from detcli.tracking.zones import Observation, Regions

# The lines of one video in order, or those of one photo, each with its detections as arrays.
_Input = list[tuple[PredictionRecord, Objects]]


def track_predictions(
    file: Path, regions: Regions, out: Path | None, force: bool
) -> tuple[TrackCounter, int, Path]:
    """Write the tracked file and its tables. Gives the counts, the frames and the folder."""
    file = file / PREDICTIONS_FILE if file.is_dir() else file
    writes = [PREDICTIONS_FILE, *TrackCounter.files_for(regions)]
    folder = claim_folder(out, "track", writes, Inputs([file]), force)
    with collector_paused():
        inputs, classes = _read_inputs(file)
        videos = [lines for lines in inputs if lines[0][0].frame is not None]
        if not videos:
            cause = "has no frames of a video. Run `detcli predict` on a video first."
            raise FileError(file, cause)
        for first, _ in (video[0] for video in videos):
            if first.size:
                regions.check_frame(first.size, first.image)
        folder.start()
        track_ids = count(1)
        with closing(TrackCounter(folder, regions)) as counter:
            for video in videos:
                _track_video(video, classes, counter, track_ids)
            with folder.open_text(PREDICTIONS_FILE) as output:
                output.writelines(record.to_line() for lines in inputs for record, _ in lines)
    return counter, sum(map(len, videos)), folder.path


def _read_inputs(file: Path) -> tuple[list[_Input], list[str]]:
    """Read the inputs and the class names, without any tracks or boxes that filled their gaps."""
    labels: dict[str, int] = {}
    inputs = defaultdict[tuple[str, bool], _Input](list)
    for record in PredictionRecord.parse_all(read_text(file), file):
        record.detections = [d | {"track": None} for d in record.detections if not d.get("filled")]
        inputs[record.image, record.frame is not None].append((record, record.instances(labels)))
    for (name, is_video), lines in inputs.items():
        lines.sort(key=lambda line: line[0].time or 0)
        if is_video and len({record.time for record, _ in lines}) < len(lines):
            cause = f"has two lines for one time of {name}. Give each job a file of its own."
            raise FileError(file, cause)
    return list(inputs.values()), list(labels)


def _track_video(
    video: _Input, classes: list[str], counter: TrackCounter, track_ids: Iterator[int]
) -> None:
    """Put each detection's track into its record, add those that fill gaps, and count them."""
    times = np.array([record.time for record, _ in video])
    tracks = track_whole_video(times, [found for _, found in video], video[0][0].size)
    # The counter is updated frame by frame, so that its rows come in the order of time.
    starting = defaultdict[int, list[int]](list)
    for index, track in enumerate(tracks):
        starting[track.frames[0]].append(index)
    open_ids: dict[int, int] = {}
    for position, (record, _) in enumerate(video):
        assert record.frame is not None and record.time is not None
        open_ids.update(zip(starting.pop(position, ()), track_ids, strict=False))
        for index, track_id in list(open_ids.items()):
            track = tracks[index]
            at, name = position - track.frames[0], classes[track.label]
            row, box, score = track.rows[at], track.boxes[at].tolist(), float(track.scores[at])
            if row < 0:
                guess = {"label": name, "score": score, "box": [round(side, 2) for side in box]}
                record.detections.append(guess | {"mask": None, "mask_score": None, "filled": True})
            record.detections[row]["track"] = track_id
            observation = Observation(
                record.frame, record.time, box, name, score, row < 0, record.size
            )
            counter.update(record.image, track_id, observation)
            if position == track.frames[-1]:
                counter.end(open_ids.pop(index))
