"""Starting the tracks of objects so fast that their boxes do not overlap from frame to frame.

Any two loose detections in consecutive frames may be one such object, so each pair starts a
hypothesis. It goes on while detections turn up where its speed leads, and becomes a track once it
is too straight and even to be chance. The more loose detections there are about, the longer that
takes, so false ones make no track however many they are.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.tracking.kalman import box_sizes, have_similar_size, xyxy_to_cxcywh
from detcli.tracking.matching import NEIGHBOURS, Rows, nearest, nearest_pairs

# These distances are in box sizes. A step is the way from one frame to the next.
FAST_STEP, _LONGEST_STEP = 0.5, 20.0
_MISS, _MISS_PER_STEP = 0.5, 0.15  # how far a detection may lie from where it was expected
_JITTER = 0.2  # A smaller miss than this is luck, and no better evidence.
_MOST_CHANCE = 1e-6
_REMEMBERED_FRAMES = 25

_DETECTION = np.dtype(
    [("number", int), ("frame", int), ("seconds", float), ("label", int), ("values", float, 4)]
)
_HYPOTHESIS = np.dtype(
    [
        ("numbers", int, _REMEMBERED_FRAMES),  # a detection or -1 for each frame, the latest first
        ("last", _DETECTION),
        ("speed", float, 2),
        ("chance", float),  # that unrelated detections would line up so well
    ]
)


class FastStart(NamedTuple):
    """An object that has been found. Its last detection is in the current frame."""

    numbers: list[int]  # of its detections, in order
    speed: NDArray[np.float64]  # (2,), in pixels a second


class FastStarts:
    """Finds fast objects among the detections that no track explains, which are known by number."""

    def __init__(self) -> None:
        self._frame = 0
        self._loose = np.zeros(0, _DETECTION)  # of the remembered frames
        self._hypotheses = np.zeros(0, _HYPOTHESIS)

    @property
    def undecided(self) -> list[int]:
        """The detections that may still turn out to be of a fast object."""
        latest = self._loose["number"][self._loose["frame"] == self._frame - 1]
        numbers = self._hypotheses["numbers"]
        return [*latest.tolist(), *np.unique(numbers[numbers >= 0]).tolist()]

    def update(
        self, seconds: float, numbers: Rows, boxes: NDArray[Any], labels: NDArray[Any]
    ) -> list[FastStart]:
        """Take the next frame's loose detections, and give the objects that they prove."""
        new = np.zeros(len(numbers), _DETECTION)
        new["number"], new["frame"], new["seconds"] = numbers, self._frame, seconds
        new["label"], new["values"] = labels, xyxy_to_cxcywh(boxes)

        # A hypothesis outlasts one frame in which it is missed, but not the memory of its start.
        old = self._hypotheses[self._hypotheses["numbers"][:, -1] < 0]
        old["numbers"] = np.roll(old["numbers"], 1, axis=1)
        if len(old) and len(new):
            self._extend(old, new, seconds)
        old = old[old["last"]["frame"] >= self._frame - 1]
        self._hypotheses = np.concatenate([old, self._start(new)])

        self._frame += 1
        is_remembered = self._loose["frame"] >= self._frame - _REMEMBERED_FRAMES
        self._loose = np.concatenate([self._loose[is_remembered], new])
        return self._take_proven()

    def forget(self, numbers: Collection[int]) -> None:
        """Drop detections that have joined a track, and every hypothesis that has one of them."""
        if numbers:
            taken = np.array(list(numbers))
            self._loose = self._loose[~np.isin(self._loose["number"], taken)]
            self._hypotheses = self._hypotheses[~np.isin(self._hypotheses["numbers"], taken).any(1)]

    def _start(self, new: NDArray[Any]) -> NDArray[Any]:
        """Make a hypothesis of each jump from a detection of the last frame to a new one."""
        latest = self._loose[self._loose["frame"] == self._frame - 1]
        before, after = nearest_pairs(latest["values"], new["values"])
        first, second = latest[before], new[after]
        jumps = second["values"][:, :2] - first["values"][:, :2]
        steps = np.linalg.norm(jumps, axis=1) / box_sizes(first["values"])
        durations = second["seconds"] - first["seconds"]
        fits = (steps >= FAST_STEP) & (steps <= _LONGEST_STEP) & (durations > 0)
        fits &= have_similar_size(first["values"], second["values"])

        started = np.zeros(fits.sum(), _HYPOTHESIS)
        started["numbers"] = -1
        started["numbers"][:, :2] = np.column_stack([second["number"], first["number"]])[fits]
        started["last"] = second[fits]
        started["speed"], started["chance"] = jumps[fits] / durations[fits, None], 1
        return started

    def _extend(self, hypotheses: NDArray[Any], new: NDArray[Any], seconds: float) -> None:
        """Add to each hypothesis, in place, the new detection that is where it leads, if any."""
        last = hypotheses["last"]["values"]
        durations = seconds - hypotheses["last"]["seconds"]
        ways, sizes = hypotheses["speed"] * durations[:, None], box_sizes(last)
        expected = last + np.pad(ways, [(0, 0), (0, 2)])
        found = new[nearest(expected, new["values"], 1)[1][:, 0]]
        misses = np.linalg.norm(found["values"][:, :2] - expected[:, :2], axis=1)
        fits = misses < _MISS * sizes + _MISS_PER_STEP * np.linalg.norm(ways, axis=1)
        fits &= have_similar_size(last, found["values"]) & (durations > 0)

        found = found[fits]
        chances = self._chance_of_hit(found["values"][:, :2], misses[fits], _JITTER * sizes[fits])
        # A model may waver between classes, but a box of another class proves nothing.
        chances[found["label"] != hypotheses["last"]["label"][fits]] = 1
        hypotheses["chance"][fits] *= chances
        hypotheses["speed"][fits] = (found["values"] - last[fits])[:, :2] / durations[fits, None]
        hypotheses["numbers"][fits, 0] = found["number"]
        hypotheses["last"][fits] = found

    def _chance_of_hit(
        self, centres: NDArray[Any], misses: NDArray[Any], jitter: NDArray[Any]
    ) -> NDArray[np.float64]:
        """(N,): how likely an unrelated detection is to come within `misses` of each place (N, 2).

        It goes by the densest circle of earlier loose detections around the place. So a row of
        parked cars whose detections flicker is not taken for one car that races along it.
        """
        distances, _ = nearest(centres, self._loose["values"][:, :2], NEIGHBOURS)
        counts = np.arange(1, distances.shape[1] + 1)
        densities = (counts / np.maximum(distances, jitter[:, None]) ** 2).max(1)
        per_frame = densities / min(self._frame, _REMEMBERED_FRAMES)
        return np.minimum(per_frame * np.maximum(misses, jitter) ** 2, 1)

    def _take_proven(self) -> list[FastStart]:
        """Give the hypotheses that are no chance, and have no better rival for a detection.

        Evenly spaced parts on a belt also line up as one that skips from part to part, forwards or
        backwards. So of two rivals the longer is better, or else the slower.
        """
        if not (self._hypotheses["chance"] < _MOST_CHANCE).any():
            return []
        lengths = (self._hypotheses["numbers"] >= 0).sum(1)
        order = np.lexsort([np.linalg.norm(self._hypotheses["speed"], axis=1), -lengths])
        starts, claimed = [], set[int]()
        for hypothesis in self._hypotheses[order[lengths[order] > 2]]:
            numbers = [number for number in hypothesis["numbers"][::-1].tolist() if number >= 0]
            if claimed.isdisjoint(numbers):
                claimed.update(numbers)
                if hypothesis["chance"] < _MOST_CHANCE and hypothesis["numbers"][0] >= 0:
                    starts.append(FastStart(numbers, hypothesis["speed"]))
        self.forget([number for start in starts for number in start.numbers])
        return starts
