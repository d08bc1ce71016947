"""review.csv: which pre-labelled images to correct first."""

from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.media.perceptual_hash import are_near_duplicates, perceptual_hash
from detcli.outputs.folder import OutputFolder
from detcli.results.csv_writer import CsvWriter, flag
from detcli.results.frame import Frame
from detcli.results.sinks.interface import Sink
from detcli.structures.box_iou import pairwise_iou
from detcli.structures.instances import Objects

# A stream has no end, so of the frames of videos only this many are kept, the most doubtful.
_MOST_FRAMES = 1000
# Nobody corrects more images than this in a round, so only these push their duplicates down.
_MOST_ORIGINALS = 1000
# Two detections that overlap this much may well be one object.
_RIVAL_IOU, _MOST_RIVALS = 0.4, 1000


class _Entry(NamedTuple):
    """An image, with no more than its line and its place in the order need."""

    doubt: float
    origin: str
    frame: int | None
    detections: int
    signature: NDArray[np.float16]
    unfamiliar: bool | None


def doubt(found: Objects, thresholds: NDArray[np.float64]) -> float:
    """About how many of an image's objects are wrong or missed.

    A detection at its threshold is a toss-up, and stands for as many objects again that fell just
    short. One with a far higher score is seldom wrong, unless it has a rival.
    """
    assert found.scores is not None
    own = thresholds[found.labels]
    margins = (found.scores - own) / np.maximum(1 - own, 1e-6)
    best = found.boxes[:_MOST_RIVALS]
    has_rival = np.tril(pairwise_iou(best, best) > _RIVAL_IOU, -1).any(1)
    return float(np.square(1 - margins).sum() + has_rival.sum() / 2)


class ReviewSink(Sink):
    """The images: the unfamiliar ones, and then the rest, each with the most doubtful first.

    In both parts, near duplicates of an earlier image come last.
    """

    FILE = "review.csv"

    def __init__(self, folder: OutputFolder, thresholds: list[float]) -> None:
        self._folder, self._thresholds = folder, np.array(thresholds)
        self._images: list[_Entry] = []
        self._frames: list[_Entry] = []

    def add(self, frame: Frame, found: Objects) -> None:
        entries = self._images if frame.number is None else self._frames
        own = doubt(found, self._thresholds)
        signature = perceptual_hash(frame.pixels)
        entries.append(
            _Entry(own, frame.origin, frame.number, len(found), signature, found.unfamiliar)
        )
        if len(self._frames) >= 2 * _MOST_FRAMES:
            self._frames = _by_doubt(self._frames)[:_MOST_FRAMES]

    def close(self) -> None:
        entries = [*self._images, *_by_doubt(self._frames)[:_MOST_FRAMES]]
        # An image with no detections is either empty or wholly missed, so it is as doubtful as the
        # others are full.
        counts = [entry.detections for entry in entries if entry.detections]
        usual = float(np.mean(counts)) if counts else 0
        entries = [entry if entry.detections else entry._replace(doubt=usual) for entry in entries]
        columns = ["image", "frame", "doubt", "detections", "near duplicate", "unfamiliar"]
        with closing(CsvWriter(self._folder, self.FILE, columns)) as table:
            for entry, is_duplicate in _duplicates_last(_by_doubt(entries)):
                figures = [round(entry.doubt, 3), entry.detections, int(is_duplicate)]
                table.add(entry.origin, entry.frame, *figures, flag(entry.unfamiliar))


def _by_doubt(entries: list[_Entry]) -> list[_Entry]:
    return sorted(entries, key=lambda entry: (not entry.unfamiliar, -entry.doubt))


def _duplicates_last(entries: list[_Entry]) -> list[tuple[_Entry, bool]]:
    originals = np.zeros((_MOST_ORIGINALS, len(entries[0].signature) if entries else 0), np.float32)
    count, marked = 0, []
    for entry in entries:
        own = entry.signature.astype(np.float32)
        is_duplicate = count < _MOST_ORIGINALS and are_near_duplicates(own, originals[:count]).any()
        if count < _MOST_ORIGINALS and not is_duplicate:
            originals[count] = own
            count += 1
        marked.append((entry, bool(is_duplicate)))
    return sorted(marked, key=lambda pair: (not pair[0].unfamiliar, pair[1]))
