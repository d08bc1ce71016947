"""Gives the detections of one object the same number, frame after frame.

As in ByteTrack (Zhang et al., 2022), strong detections choose their tracks before weak ones. As in
OC-SORT (Cao et al., 2023), a lost track is also looked for where it was last seen.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import compress, count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.structures.box_iou import paired_iou
from detcli.structures.instances import Objects
from detcli.tracking.frame_edges import cut_sides, extend
from detcli.tracking.initiation import FAST_STEP, FastStart, FastStarts
from detcli.tracking.kalman import (
    KalmanFilter,
    box_sizes,
    cxcywh_to_xyxy,
    have_similar_size,
    xyxy_to_cxcywh,
)
from detcli.tracking.matching import Rows, assign, nearest_pairs
from detcli.tracking.zones import FrameSize

# A track ends when it has not been seen for this long, which outlasts someone passing in front.
MAX_AGE_SECONDS = 1.0
# A tentative one ends sooner: at 30 frames a second or fewer, as soon as it is missed.
_TENTATIVE_AGE_SECONDS, _TENTATIVE_HITS_PER_MISS = 0.03, 3
# Models differ in how high they score, so a detection is strong by the best of its class so far.
_STRONG_SHARE = 0.8
# A new track is tentative, and is confirmed once it has been seen for this long. One that has
# jumped, to a box that it does not overlap, may well be several objects.
_STRONG_CONFIRM_SECONDS, _JUMPED_CONFIRM_SECONDS, _WEAK_CONFIRM_SECONDS = 0.08, 0.2, 0.4
# However short the time, so many detections are an object, and fewer will do if it travels.
_ENOUGH_HITS, _ENOUGH_TRAVELLING_HITS, _ENOUGH_JUMPING_HITS = 20, 4, 8
_LEAST_IOU = 0.3
# A model may waver between two classes, but a box must then stay where it was expected.
_LEAST_IOU_OF_OTHER_CLASS = 0.6
_DUPLICATE_IOU = 0.65  # between two boxes in one frame that give one object two classes
_STEADY_IOU = 0.7  # between an object's boxes in one frame and the next
# A small, fast object overlaps nothing. It is matched within this many standard deviations, even
# after it has been missed in a few frames.
_MOST_DEVIATIONS, _MOST_FAST_MISSES = 3.0, 2
_NEW, _DUPLICATE = -1, -2  # in place of the row of a detection's track


def is_brief_object(hits: int, first_box: NDArray[Any], last_box: NDArray[Any]) -> bool:
    """Whether so many detections are an object even if they took no time, as in high-speed video.

    A false detection flickers in one place, so it never travels as far as its own size.
    """
    if hits < _ENOUGH_TRAVELLING_HITS:
        return False
    first, last = xyxy_to_cxcywh(np.array([first_box, last_box]))
    way = np.linalg.norm(last[:2] - first[:2])
    return hits >= _ENOUGH_HITS or bool(way >= max(box_sizes(first), box_sizes(last)))


@dataclass
class _Track:
    """What is known of one object, apart from its motion."""

    key: int
    first_box: NDArray[Any]
    first_seen: float
    box: NDArray[Any] = field(init=False)  # where it was last seen, made whole at the frame's edge
    is_cut: NDArray[np.bool_] = field(init=False)  # which sides of that box the edge cut
    label: int = field(init=False)  # what it was last seen as
    last_seen: float = field(init=False)
    misses: int = 0  # the frames since then
    is_confirmed: bool = False
    # The rest matters only while it is tentative.
    numbers: list[int] = field(default_factory=list)  # of its detections
    all_misses: int = 0
    has_jumped: bool = False

    def has_proved_itself(self, is_strong: bool) -> bool:
        hits = len(self.numbers)
        may_be_several = self.has_jumped and hits < _ENOUGH_JUMPING_HITS
        if not may_be_several and is_brief_object(hits, self.first_box, self.box):
            return True
        needed = _JUMPED_CONFIRM_SECONDS if self.has_jumped else _STRONG_CONFIRM_SECONDS
        lasted = round(self.last_seen - self.first_seen, 3)
        return lasted >= (needed if is_strong else _WEAK_CONFIRM_SECONDS)

    def is_lost(self, seconds: float) -> bool:
        if self.is_confirmed:
            return seconds - self.last_seen > MAX_AGE_SECONDS
        is_patchy = self.all_misses * _TENTATIVE_HITS_PER_MISS > len(self.numbers)
        return is_patchy or seconds - self.last_seen > _TENTATIVE_AGE_SECONDS


class TrackerUpdate(NamedTuple):
    """What one frame brought.

    A key stands for one track, and is never used again. A detection's number counts all the
    detections that the tracker has been given, from 0.
    """

    keys: list[int | None]  # for each detection. A duplicate has none.
    confirmed: dict[int, list[int]]  # for each newly confirmed track, its earlier detections
    ended: list[int]  # the confirmed tracks that are now lost
    undecided: list[int]  # the detections that a later frame may confirm as part of a track


class Tracker:
    """Follows the objects of one video. It looks only at the past, so it serves a camera too."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._filter = KalmanFilter.initiate(np.zeros((0, 4)))
        self._fast_starts = FastStarts()
        self._seconds, self._detection_count = 0.0, 0
        self._keys = count()
        self._best_scores = defaultdict[int, float](float)

    def update(
        self, seconds: float, found: Objects, frame_size: FrameSize | None = None
    ) -> TrackerUpdate:
        """Take the next frame's detections. Each goes on with a track, or starts one."""
        interval, self._seconds = seconds - self._seconds, seconds
        self._filter = self._filter.predict(interval)
        numbers = self._detection_count + np.arange(len(found))
        self._detection_count += len(found)

        is_strong, is_cut = self._are_strong(found), cut_sides(found.boxes, frame_size)
        rows, is_jump = self._match(found, is_strong, is_cut, interval)
        self._mark_duplicates(found, rows, is_jump)
        holders = self._move_tracks(found, rows, is_cut)

        tentative = {row: track for row, track in holders.items() if not track.is_confirmed}
        for row, track in tentative.items():
            track.numbers.append(int(numbers[row]))
            track.has_jumped |= bool(is_jump[row])
        loose = [row for row, track in tentative.items() if track.has_jumped or rows[row] == _NEW]
        starts = self._fast_starts.update(
            seconds, numbers[loose], found.boxes[loose], found.labels[loose]
        )
        overruled = self._confirm_fast_starts(starts)
        confirmed = {}
        for row, track in tentative.items():
            if track.key not in overruled:
                track.is_confirmed |= track.has_proved_itself(is_strong[row])
            if track.is_confirmed:
                confirmed[track.key] = track.numbers[:-1]
        self._fast_starts.forget(
            [number for each in tentative.values() if each.is_confirmed for number in each.numbers]
        )

        ended = self._end_lost_tracks(overruled)
        keys = [holders[row].key if row in holders else None for row in range(len(found))]
        waiting = [n for track in self._tracks if not track.is_confirmed for n in track.numbers]
        return TrackerUpdate(keys, confirmed, ended, waiting + self._fast_starts.undecided)

    def _are_strong(self, found: Objects) -> NDArray[np.bool_]:
        assert found.scores is not None
        labels = found.labels.tolist()
        for label, score in zip(labels, found.scores.tolist(), strict=True):
            self._best_scores[label] = max(self._best_scores[label], score)
        return found.scores >= _STRONG_SHARE * np.array([self._best_scores[k] for k in labels])

    def _match(
        self,
        found: Objects,
        is_strong: NDArray[np.bool_],
        is_cut: NDArray[np.bool_],
        interval: float,
    ) -> tuple[Rows, NDArray[np.bool_]]:
        """For each detection, give its track's row, and whether that overlapped too little."""
        rows, is_jump = np.full(len(found), _NEW), np.zeros(len(found), np.bool_)
        tracks = self._tracks
        if not tracks or not len(found):
            return rows, is_jump

        # The candidates are P pairs: a track, and a detection near its prediction or its last box.
        places = [self._filter.values, xyxy_to_cxcywh(np.array([track.box for track in tracks]))]
        own, others = nearest_pairs(np.concatenate(places), xyxy_to_cxcywh(found.boxes))
        own, others = np.divmod(np.unique(own % len(tracks) * len(found) + others), len(found))
        is_confirmed = np.array([track.is_confirmed for track in tracks])[own]
        misses = np.array([track.misses for track in tracks])[own]
        is_current, is_strong = misses == 0, is_strong[others]
        is_same_class = np.array([track.label for track in tracks])[own] == found.labels[others]
        is_fast = is_confirmed & (self._filter.relative_speeds[own] * interval > FAST_STEP)

        boxes, last_boxes, filters = self._complete(own, found.boxes[others], is_cut[others])
        overlap = paired_iou(cxcywh_to_xyxy(filters.values), boxes)
        fits = np.where(is_same_class, overlap > _LEAST_IOU, overlap > _LEAST_IOU_OF_OTHER_CLASS)
        overlap *= fits * np.where(is_same_class, 1, 0.5 * is_current)
        last_overlap = paired_iou(last_boxes, boxes) * ~is_fast
        is_alike = have_similar_size(filters.values, xyxy_to_cxcywh(boxes))
        # A car that comes into view grows faster than its filter follows, but step by step.
        is_alike |= is_current & (last_overlap > _STEADY_IOU)
        overlap, last_overlap = overlap * is_alike, last_overlap * is_alike
        nearness = np.maximum(1 - filters.mahalanobis(boxes) / _MOST_DEVIATIONS, 0)
        nearness *= is_alike & is_same_class & (misses <= _MOST_FAST_MISSES * is_fast)

        # Each round pairs those that are left, by a similarity that is 0 where they cannot be one.
        is_free = np.ones(len(tracks), np.bool_)
        for similarity in (
            overlap * is_confirmed * is_strong,
            overlap * is_confirmed * is_current,
            nearness * is_fast,
            overlap * ~is_confirmed,
            last_overlap * (last_overlap > _LEAST_IOU) * is_same_class * is_strong,
            nearness,
        ):
            pairs = assign(own, others, similarity * is_free[own] * (rows[others] == _NEW))
            rows[others[pairs]], is_free[own[pairs]] = own[pairs], False
            is_jump[others[pairs]] = last_overlap[pairs] <= _LEAST_IOU
            if (rows != _NEW).all():
                break
        return rows, is_jump

    def _complete(
        self, rows: Rows, boxes: NDArray[Any], is_cut: NDArray[np.bool_]
    ) -> tuple[NDArray[Any], NDArray[Any], KalmanFilter]:
        """Make up for the frame's edge, in P pairs of a track's row and a detection's box.

        A box that is cut takes the size of the other, so an object keeps its size and its speed as
        it enters and leaves. Gives the boxes, and the tracks' last boxes and filters.
        """
        last = np.reshape([track.box for track in self._tracks], (-1, 4))[rows]
        was_cut = np.array([track.is_cut for track in self._tracks], np.bool_).reshape(-1, 4)[rows]
        boxes = extend(boxes, is_cut, last[:, 2:] - last[:, :2])
        grown = extend(last, was_cut, boxes[:, 2:] - boxes[:, :2])
        filters = self._filter.select(rows)
        values = filters.values + xyxy_to_cxcywh(grown) - xyxy_to_cxcywh(last)
        return boxes, grown, filters._replace(values=values)

    def _mark_duplicates(self, found: Objects, rows: Rows, is_jump: NDArray[np.bool_]) -> None:
        """Of two boxes that give one object two classes, leave the surer with its track, in place.

        Two confirmed tracks are two objects, one of which passes in front of the other.
        """
        assert found.scores is not None
        if len(set(found.labels.tolist())) < 2:
            return
        order = np.argsort(-found.scores, kind="stable")
        values = xyxy_to_cxcywh(found.boxes[order])
        first, second = nearest_pairs(values, values)
        first, second = order[first[first < second]], order[second[first < second]]
        is_double = paired_iou(found.boxes[first], found.boxes[second]) > _DUPLICATE_IOU
        is_double &= found.labels[first] != found.labels[second]

        def is_confirmed(row: int) -> bool:
            return row >= 0 and self._tracks[row].is_confirmed

        for surer, other in zip(first[is_double], second[is_double], strict=True):
            pair = rows[surer], rows[other]
            if _DUPLICATE in pair or all(map(is_confirmed, pair)):
                continue
            if rows[surer] == _NEW or is_confirmed(rows[other]):
                rows[surer], is_jump[surer] = rows[other], is_jump[other]
            rows[other] = _DUPLICATE

    def _move_tracks(
        self, found: Objects, rows: Rows, is_cut: NDArray[np.bool_]
    ) -> dict[int, _Track]:
        """Move the tracks to their detections, and start new ones. Gives each detection's track."""
        boxes, is_matched = found.boxes.astype(np.float64), rows >= 0
        matched = rows[is_matched]
        boxes[is_matched], _, filters = self._complete(
            matched, boxes[is_matched], is_cut[is_matched]
        )
        self._filter.values[matched] = filters.values
        self._filter = self._filter.update(matched, boxes[is_matched])
        self._filter = self._filter.concatenate(KalmanFilter.initiate(boxes[rows == _NEW]))

        for track in self._tracks:
            track.misses += 1
            track.all_misses += 1
        holders = {}
        for index in np.flatnonzero(rows != _DUPLICATE).tolist():
            if rows[index] == _NEW:
                track = _Track(next(self._keys), boxes[index], self._seconds)
                self._tracks.append(track)
            else:
                track = self._tracks[rows[index]]
                track.all_misses -= 1
            track.box, track.is_cut, track.label = boxes[index], is_cut[index], found.labels[index]
            track.last_seen, track.misses = self._seconds, 0
            holders[index] = track
        return holders

    def _confirm_fast_starts(self, starts: list[FastStart]) -> set[int]:
        """Give each fast object the track of its last detection.

        Returns the keys of the other tracks that had claimed some of its detections.
        """
        if not starts:
            return set()
        ending_in = {start.numbers[-1]: start for start in starts}
        taken = {number for start in starts for number in start.numbers}
        overruled = set()
        for row, track in enumerate(self._tracks):
            if track.is_confirmed:
                continue
            if start := ending_in.get(track.numbers[-1]):
                track.numbers, track.is_confirmed = start.numbers, True
                self._filter.restart(row, track.box, start.speed)
            elif not taken.isdisjoint(track.numbers):
                overruled.add(track.key)
        return overruled

    def _end_lost_tracks(self, overruled: set[int]) -> list[int]:
        """End the tracks that are lost or overruled, and give the keys of the confirmed ones."""
        is_over = np.array(
            [track.key in overruled or track.is_lost(self._seconds) for track in self._tracks], bool
        )
        ended = [track.key for track in compress(self._tracks, is_over) if track.is_confirmed]
        self._tracks = list(compress(self._tracks, ~is_over))
        self._filter = self._filter.select(~is_over)
        return ended
