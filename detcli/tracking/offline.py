"""Better tracks, once the whole video is known: no blips, no breaks and no short gaps."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.structures.instances import Objects, concatenate
from detcli.tracking.kalman import are_alike, centres_and_sides
from detcli.tracking.tracker import Tracker

# A track that is seen for less than this in all is a blip.
_SHORTEST_SECONDS = 0.2
# Two tracks may be one object across a gap of this length, which is then filled.
LONGEST_GAP_SECONDS = 2.0
# A track's heading at one end comes from this much of it, which evens out the detector's jitter.
_HEADING_SECONDS = 1.0
# How far a straight course may miss, in box sizes: at once, and more for each second of the gap.
_MISS, _MISS_PER_SECOND = 0.3, 0.3


class Track(NamedTuple):
    """One object's S sightings, in order."""

    label: int
    frames: NDArray[np.intp]  # (S,): positions in the list of frames
    rows: NDArray[np.intp]  # (S,): among that frame's detections, or -1 in a filled gap
    boxes: NDArray[Any]  # (S, 4)
    scores: NDArray[Any]  # (S,)


class _End(NamedTuple):
    """A straight line through the sightings at one end of a track."""

    seconds: float
    centre: NDArray[np.float64]  # (2,)
    speed: NDArray[np.float64]  # (2,)
    usual: NDArray[np.float64]  # (4,): the median of `centres_and_sides`

    @property
    def size(self) -> float:
        return float(np.sqrt(self.usual[2:].prod()))

    def miss(self, other: "_End") -> float:
        """How far this course passes from the other end, in box sizes."""
        reached = self.centre + self.speed * (other.seconds - self.seconds)
        return float(np.linalg.norm(reached - other.centre)) / max(self.size, other.size)


def track_whole_video(times: NDArray[np.float64], found: Sequence[Objects]) -> list[Track]:
    """The tracks, in the order of their start. There is a time and detections for each frame."""
    pieces = sorted(_confirmed_tracks(times, found), key=lambda track: track.frames[0])
    frame_seconds = np.median(np.diff(times)) if len(times) > 1 else np.inf
    return [
        _with_gaps_filled(track, times)
        for track in _joined(pieces, times)
        if round(len(track.frames) * frame_seconds, 3) >= _SHORTEST_SECONDS
    ]


def _confirmed_tracks(times: NDArray[np.float64], found: Sequence[Objects]) -> Iterator[Track]:
    """Each with the sightings of its trial too, and with the class that it scored most as."""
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
            label = int(np.bincount(every.labels[members], every.scores[members]).argmax())
            yield Track(
                label, frames[members], rows[members], every.boxes[members], every.scores[members]
            )


def _joined(pieces: list[Track], times: NDArray[np.float64]) -> Iterator[Track]:
    """Link each piece to one that starts where it was heading. The best links go first."""
    starts, ends = ([_end_of(piece, times, index) for piece in pieces] for index in (0, -1))
    start_times, links = np.array([start.seconds for start in starts]), []
    for first, end in enumerate(ends):
        window = np.array([end.seconds, end.seconds + LONGEST_GAP_SECONDS])
        for second in range(*np.searchsorted(start_times, window, side="right")):
            start = starts[second]
            allowed = _MISS + _MISS_PER_SECOND * (start.seconds - end.seconds)
            miss = (end.miss(start) + start.miss(end)) / 2
            is_alike = are_alike(start.usual, end.usual)
            if pieces[first].label == pieces[second].label and is_alike and miss < allowed:
                links.append((miss, first, second))

    following: dict[int, int] = {}
    continued: set[int] = set()
    for _, first, second in sorted(links):
        if first not in following and second not in continued:
            following[first] = second
            continued.add(second)
    for first in sorted(set(range(len(pieces))) - continued):
        chain = [first]
        while chain[-1] in following:
            chain.append(following[chain[-1]])
        columns = zip(*(pieces[index][1:] for index in chain), strict=True)
        yield Track(pieces[first].label, *map(np.concatenate, columns))


def _end_of(track: Track, times: NDArray[np.float64], index: int) -> _End:
    """`index` is 0 for the start, and -1 for the end."""
    seconds = float(times[track.frames[index]])
    offsets = times[track.frames] - seconds
    near = np.argsort(np.abs(offsets))[: max((np.abs(offsets) <= _HEADING_SECONDS).sum(), 2)]
    values = centres_and_sides(track.boxes[near])
    terms = np.column_stack([np.ones(len(near)), offsets[near]])
    centre, speed = np.linalg.lstsq(terms, values[:, :2])[0]
    return _End(seconds, centre, speed, np.median(values, 0))


def _with_gaps_filled(track: Track, times: NDArray[np.float64]) -> Track:
    """A filled box moves evenly across its gap, and has the lower score of the two beside it."""
    frames = np.arange(track.frames[0], track.frames[-1] + 1)
    rows = np.full(len(frames), -1)
    rows[track.frames - frames[0]] = track.rows
    sides = [np.interp(times[frames], times[track.frames], side) for side in track.boxes.T]
    after = np.searchsorted(track.frames, frames)
    scores = np.minimum(track.scores[after], track.scores[after - (rows < 0)])
    return Track(track.label, frames, rows, np.column_stack(sides), scores)
