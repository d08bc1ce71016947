"""A record of the photos that a model learnt from, so that scoring on those can be noticed."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from detcli.datasets.dataset import Dataset

# A mark is the first 48 bits of a photo's hash. Of more photos, the lowest marks are a fair sample.
_DROPPED_BITS, _MOST_MARKS = np.uint64(16), 10_000


def with_marks_of(dataset: Dataset, earlier: Collection[int]) -> list[int]:
    return sorted({*earlier, *_marks(dataset)})[:_MOST_MARKS]


def was_seen(dataset: Dataset, marks: Collection[int]) -> NDArray[np.bool_]:
    """(N,): whether each photo is among the `marks`."""
    known = set(marks)
    return np.array([mark in known for mark in _marks(dataset)], np.bool_)


def _marks(dataset: Dataset) -> list[int]:
    return (dataset.images.digests >> _DROPPED_BITS).tolist()
