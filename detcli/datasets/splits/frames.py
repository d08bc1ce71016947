"""Finding runs of video frames among a dataset's images.

A number in a name is no sign of a video, and nor is a background that stays the same. A frame is
much more like the next one than like other images, and a run of frames shows time passing.
"""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detcli.datasets.dataset import Dataset
from detcli.datasets.splits.copies import roboflow_source, shared_objects
from detcli.datasets.splits.names import role_of
from detcli.media import thumbnails

# The next frame is nearer than this share of an image's usual distance from the others.
_NEXT_FRAME = 0.5
# Where things move fast it is only this much nearer, which is no chance if so many in a row are.
_FAST_FRAME, _FAST_RUN = 0.85, 6
# In a video, neighbours are nearer than this share of the distance between frames far apart.
_DRIFT = 0.7
_UPLOAD_PREFIX = re.compile(r"^(?!\d{8})[0-9a-f]{8}-")  # Label Studio's
_NUMBER = re.compile(r"\d{1,18}")

_Series = tuple[tuple[str, ...], str]  # a folder, and a name without its numbers


def frame_runs(dataset: Dataset, across_splits: bool = False) -> list[NDArray[np.int64]]:
    """The images of each run, in their order. With `across_splits`, one may span their folders."""
    places: dict[tuple[_Series, tuple[int, ...]], int] = {}
    for image in np.argsort(dataset.images.digests, kind="stable").tolist():
        if dataset.images.digests[image]:
            places.setdefault(_place(dataset.path(image), across_splits), image)
    if len(places) < 2:
        return []
    in_order = sorted(places)
    images = np.array([places[place] for place in in_order])
    # One of an upload's variants stands for them all, and it may be mirrored or turned.
    any_way_up = len(images) < len(dataset)
    vectors = thumbnails.unit_vectors(dataset.images.thumbnails[images])
    usual = thumbnails.usual_distances(vectors, any_way_up)
    steps = thumbnails.paired_distances(vectors[:-1], vectors[1:], any_way_up)
    same_series = np.array([before[0] == after[0] for before, after in pairwise(in_order)])
    is_near = same_series & (steps < _NEXT_FRAME * np.minimum(usual[:-1], usual[1:]))
    is_nearish = same_series & (steps < _FAST_FRAME * (usual[:-1] + usual[1:]) / 2)
    # That is too weak a sign to join clip1_99 to clip2_0.
    is_nearish &= is_near | [a[:-1] == b[:-1] for (_, a), (_, b) in pairwise(in_order)]
    runs = []
    for span in _cut(np.arange(len(images)), is_nearish):
        if len(span) >= _FAST_RUN and _drifts(vectors[span], any_way_up):
            runs.append(images[span])
            continue
        for run in _cut(span, is_near[span[:-1]]):
            if _drifts(vectors[run], any_way_up) or _objects_stay(dataset, images[run]):
                runs.append(images[run])
    return runs


def _cut(rows: NDArray[np.int64], goes_on: NDArray[np.bool_]) -> list[NDArray[np.int64]]:
    """Cut N rows wherever the (N - 1,) `goes_on` is false, and drop those that are left alone."""
    return [part for part in np.split(rows, np.flatnonzero(~goes_on) + 1) if len(part) > 1]


def _place(path: Path, across_splits: bool) -> tuple[_Series, tuple[int, ...]]:
    """The series that a file's name is part of, and its numbers within that."""
    name = _UPLOAD_PREFIX.sub("", roboflow_source(path.stem) or path.stem)
    folder = tuple(part for part in path.parts[:-1] if not (across_splits and role_of(part)))
    return (folder, _NUMBER.sub("0", name)), tuple(map(int, _NUMBER.findall(name)))


def _drifts(vectors: thumbnails.Vectors, any_way_up: bool) -> bool:
    """Whether the pictures grow apart with time, as a fixed camera's separate photos do not."""
    half = len(vectors) // 2
    near = thumbnails.paired_distances(vectors[:-1], vectors[1:], any_way_up)
    far = thumbnails.paired_distances(vectors[:-half], vectors[half:], any_way_up)
    return bool(near.mean() < _DRIFT * far.mean())


def _objects_stay(dataset: Dataset, images: NDArray[np.int64]) -> bool:
    """Whether most objects are still in their place in the next image."""
    shares = [
        shared_objects(dataset, first, second)
        for first, second in pairwise(images.tolist())
        if dataset.rows(first) or dataset.rows(second)
    ]
    return bool(shares) and float(np.mean(shares)) >= 0.5
