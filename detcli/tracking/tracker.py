"""Gives the detections of one object the same number, frame after frame.

As in ByteTrack (Zhang et al., 2022), strong detections choose their tracks before weak ones. As in
OC-SORT (Cao et al., 2023), a lost track is also looked for where it was last seen.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import compress, count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.structures.box_iou import pairwise_iou
from detcli.structures.instances import Objects
from detcli.tracking.kalman import KalmanFilter, cxcywh_to_xyxy, have_similar_size, xyxy_to_cxcywh

# A track ends when it has not been seen for this long, which outlasts someone passing in front.
MAX_AGE_SECONDS = 1.0
# Models differ in how high they score, so a detection is strong by the best of its class so far.
_STRONG_SHARE = 0.8
# A new track is tentative, and is confirmed once it has been seen in every frame for this long.
_STRONG_CONFIRM_SECONDS, _WEAK_CONFIRM_SECONDS = 0.08, 0.4
_LEAST_IOU = 0.3
# A model may waver between two classes, but a box must then stay where it was expected.
_LEAST_IOU_OF_OTHER_CLASS = 0.6
_STEADY_IOU = 0.7  # between an object's boxes in one frame and the next
# A small, fast object overlaps nothing. It is matched within this many standard deviations.
_MOST_DEVIATIONS = 3.0


@dataclass
class _Track:
    """What is known of one object, apart from its motion."""

    key: int
    box: NDArray[Any]  # where it was last seen
    label: int  # what it was last seen as
    first_seen: float
    last_seen: float
    is_confirmed: bool = False


class TrackerUpdate(NamedTuple):
    """What one frame brought. A key stands for one track, and is never used again."""

    keys: list[int]  # for each detection
    confirmed: list[int]  # the tracks that were tentative until this frame
    ended: list[int]


class Tracker:
    """Follows the objects of one video. It looks only at the past, so it serves a camera too."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._filter = KalmanFilter.initiate(np.zeros((0, 4)))
        self._seconds: float | None = None
        self._keys = count()
        self._best_scores = defaultdict[int, float](float)

    def update(self, seconds: float, found: Objects) -> TrackerUpdate:
        """Take the next frame's detections. Each goes on with a track, or starts one."""
        is_first_frame, before = self._seconds is None, self._seconds or 0.0
        self._filter = self._filter.predict(max(seconds - before, 0))
        self._seconds = seconds
        is_strong = self._are_strong(found)
        rows = self._match(found, is_strong, before)
        is_new = rows < 0
        self._filter = self._filter.update(rows[~is_new], found.boxes[~is_new])
        if is_new.any():
            self._filter = self._filter.concatenate(KalmanFilter.initiate(found.boxes[is_new]))

        keys, confirmed = [], []
        for row, box, label, strong in zip(rows, found.boxes, found.labels, is_strong, strict=True):
            if row < 0:
                self._tracks.append(_Track(next(self._keys), box, label, seconds, seconds))
            track = self._tracks[row]
            track.box, track.label, track.last_seen = box, label, seconds
            needed = _STRONG_CONFIRM_SECONDS if strong else _WEAK_CONFIRM_SECONDS
            has_lasted = round(seconds - track.first_seen, 3) >= needed
            if not track.is_confirmed and (has_lasted or (is_first_frame and strong)):
                track.is_confirmed = True
                confirmed.append(track.key)
            keys.append(track.key)
        return TrackerUpdate(keys, confirmed, self._end_lost_tracks(seconds))

    def _are_strong(self, found: Objects) -> NDArray[np.bool_]:
        assert found.scores is not None
        labels = found.labels.tolist()
        for label, score in zip(labels, found.scores.tolist(), strict=True):
            self._best_scores[label] = max(self._best_scores[label], score)
        return found.scores >= _STRONG_SHARE * np.array([self._best_scores[k] for k in labels])

    def _match(
        self, found: Objects, is_strong: NDArray[np.bool_], before: float
    ) -> NDArray[np.intp]:
        """Match each detection to a track's row, or -1. `before` is the last frame's time."""
        from scipy.optimize import linear_sum_assignment  # It takes long to import.

        rows, tracks = np.full(len(found), -1), self._tracks
        if not tracks or not len(found):
            return rows
        is_confirmed = np.array([[track.is_confirmed] for track in tracks])
        is_current = np.array([[track.last_seen == before] for track in tracks])
        is_same_class = np.array([[track.label] for track in tracks]) == found.labels
        overlap = pairwise_iou(cxcywh_to_xyxy(self._filter.values), found.boxes)
        fits = np.where(is_same_class, overlap > _LEAST_IOU, overlap > _LEAST_IOU_OF_OTHER_CLASS)
        overlap *= fits * np.where(is_same_class, 1, 0.5 * is_current)
        last_overlap = pairwise_iou(np.array([track.box for track in tracks]), found.boxes)
        is_alike = have_similar_size(self._filter.values[:, None], xyxy_to_cxcywh(found.boxes))
        # A car that enters the picture grows faster than its filter follows, but step by step.
        is_alike |= is_current & (last_overlap > _STEADY_IOU)
        overlap, last_overlap = overlap * is_alike, last_overlap * is_alike
        nearness = np.maximum(1 - self._filter.mahalanobis(found.boxes) / _MOST_DEVIATIONS, 0)

        # Each round pairs those that are left, by a similarity that is 0 where they cannot be one.
        is_free = np.ones((len(tracks), 1), np.bool_)
        for similarity in (
            overlap * is_confirmed * is_strong,
            overlap * is_confirmed * is_current,
            overlap * ~is_confirmed,
            last_overlap * (last_overlap > _LEAST_IOU) * is_same_class * is_strong,
            nearness * is_alike * is_same_class * is_current,
        ):
            left = similarity * is_free * (rows < 0)
            own, others = linear_sum_assignment(left, maximize=True)
            is_pair = left[own, others] > 0
            rows[others[is_pair]], is_free[own[is_pair]] = own[is_pair], False
            if (rows >= 0).all():
                break
        return rows

    def _end_lost_tracks(self, seconds: float) -> list[int]:
        """End the tracks that are lost, and give their keys. A tentative one ends at once."""
        is_kept = [
            seconds - track.last_seen <= MAX_AGE_SECONDS * track.is_confirmed
            for track in self._tracks
        ]
        ended = [track.key for track, kept in zip(self._tracks, is_kept, strict=True) if not kept]
        if ended:
            self._tracks = list(compress(self._tracks, is_kept))
            self._filter = self._filter.select(is_kept)
        return ended
