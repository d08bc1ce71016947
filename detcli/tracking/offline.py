"""Tracking a whole video: it links tracklets, drops the shortest and interpolates the gaps."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.structures.instances import Objects, concatenate
from detcli.tracking.kalman import have_similar_size, xyxy_to_cxcywh
from detcli.tracking.tracker import Tracker
from detcli.tracking.zones import FrameSize

# A track that is seen for less than this in all is taken for a false detection.
_SHORTEST_SECONDS = 0.2
# Two tracks may be one object across a gap of this length, which is then filled.
LONGEST_GAP_SECONDS = 2.0
# A track's heading at one end comes from this much of it, which evens out the detector's jitter.
_HEADING_SECONDS = 1.0
# How far a straight course may miss, in box sizes: at once, and more for each second of the gap.
_MISS, _MISS_PER_SECOND = 0.3, 0.3


class Track(NamedTuple):
    """One object's S observations, in order."""

    label: int
    frames: NDArray[np.intp]  # (S,): positions in the list of frames
    rows: NDArray[np.intp]  # (S,): among that frame's detections, or -1 in a filled gap
    boxes: NDArray[Any]  # (S, 4)
    scores: NDArray[Any]  # (S,)


class _Endpoint(NamedTuple):
    """A straight line through the observations at one end of a track."""

    seconds: float
    centre: NDArray[np.float64]  # (2,)
    speed: NDArray[np.float64]  # (2,)
    usual: NDArray[np.float64]  # (4,): the median of `xyxy_to_cxcywh`

    @property
    def size(self) -> float:
        return float(np.sqrt(self.usual[2:].prod()))

    def miss(self, other: "_Endpoint") -> float:
        """How far this course passes from the other end, in box sizes."""
        reached = self.centre + self.speed * (other.seconds - self.seconds)
        return float(np.linalg.norm(reached - other.centre)) / max(self.size, other.size)


def track_whole_video(
    times: NDArray[np.float64], found: Sequence[Objects], frame_size: FrameSize | None = None
) -> list[Track]:
    """Find the tracks, in the order of their start, from each frame's time and detections."""
    tracklets = sorted(_tracklets(times, found), key=lambda track: track.frames[0])
    frame_seconds = np.median(np.diff(times)) if len(times) > 1 else np.inf
    return [
        _interpolate_gaps(track, times)
        for track in _link_tracklets(tracklets, times)
        if round(len(track.frames) * frame_seconds, 3) >= _SHORTEST_SECONDS
    ]


def _tracklets(times: NDArray[np.float64], found: Sequence[Objects]) -> Iterator[Track]:
    """The online tracker's confirmed tracks, from their first frame, each with its best class."""
    tracker, every = Tracker(), concatenate(found)
    assert every.scores is not None
    frames = np.repeat(np.arange(len(found)), list(map(len, found)))
    rows = np.concatenate([np.arange(len(own)) for own in found])
    keys, confirmed = [], set()
    for seconds, own in zip(times.tolist(), found, strict=True):
        step = tracker.update(seconds, own)
        keys += step.keys
        confirmed.update(step.confirmed)
    order = np.argsort(keys, kind="stable")
    for key, members in enumerate(np.split(order, np.bincount(np.array(keys, int)).cumsum())):
        if key in confirmed and (len(members) > 1 or len(found) == 1):
            boxes, scores = every.boxes[members], every.scores[members]
            label = int(np.bincount(every.labels[members], scores).argmax())
            yield Track(label, frames[members], rows[members], boxes, scores)


def _link_tracklets(tracklets: list[Track], times: NDArray[np.float64]) -> Iterator[Track]:
    """Link each tracklet to one that starts where it was heading. The best links go first."""
    starts = [_fit_endpoint(tracklet, times, 0) for tracklet in tracklets]
    ends = [_fit_endpoint(tracklet, times, -1) for tracklet in tracklets]
    start_times, links = np.array([start.seconds for start in starts]), []
    for first, end in enumerate(ends):
        window = np.array([end.seconds, end.seconds + LONGEST_GAP_SECONDS])
        for second in range(*np.searchsorted(start_times, window, side="right")):
            start = starts[second]
            allowed = _MISS + _MISS_PER_SECOND * (start.seconds - end.seconds)
            miss = (end.miss(start) + start.miss(end)) / 2
            is_alike = have_similar_size(start.usual, end.usual)
            if tracklets[first].label == tracklets[second].label and is_alike and miss < allowed:
                links.append((miss, first, second))

    following: dict[int, int] = {}
    continued: set[int] = set()
    for _, first, second in sorted(links):
        if first not in following and second not in continued:
            following[first] = second
            continued.add(second)
    for first in sorted(set(range(len(tracklets))) - continued):
        chain = [first]
        while chain[-1] in following:
            chain.append(following[chain[-1]])
        columns = zip(*(tracklets[index][1:] for index in chain), strict=True)
        yield Track(tracklets[first].label, *map(np.concatenate, columns))


def _fit_endpoint(track: Track, times: NDArray[np.float64], index: int) -> _Endpoint:
    """Fit a straight line to a track's start, with `index` 0, or its end, with -1."""
    seconds = float(times[track.frames[index]])
    offsets = times[track.frames] - seconds
    near = np.argsort(np.abs(offsets))[: max((np.abs(offsets) <= _HEADING_SECONDS).sum(), 2)]
    values = xyxy_to_cxcywh(track.boxes[near])
    terms = np.column_stack([np.ones(len(near)), offsets[near]])
    centre, speed = np.linalg.lstsq(terms, values[:, :2])[0]
    return _Endpoint(seconds, centre, speed, np.median(values, 0))


def _interpolate_gaps(track: Track, times: NDArray[np.float64]) -> Track:
    """Fill each gap with boxes that move evenly, and have the lower score of the two beside it."""
    frames = np.arange(track.frames[0], track.frames[-1] + 1)
    rows = np.full(len(frames), -1)
    rows[track.frames - frames[0]] = track.rows
    sides = [np.interp(times[frames], times[track.frames], side) for side in track.boxes.T]
    after = np.searchsorted(track.frames, frames)
    scores = np.minimum(track.scores[after], track.scores[after - (rows < 0)])
    return Track(track.label, frames, rows, np.column_stack(sides), scores)
