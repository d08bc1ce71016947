"""A record of the photos that a model learnt from, so that scoring on those can be noticed."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from detcli.datasets.dataset import Dataset

# The first 48 bits of each photo's hash are kept. Of more photos, the lowest are a fair sample.
_DROPPED_BITS, _MAX_HASHES = np.uint64(16), 10_000


def add_photo_hashes(dataset: Dataset, earlier: Collection[int]) -> list[int]:
    """The hashes for a model to store: the `earlier` ones, and those of `dataset`."""
    return sorted({*earlier, *_hashes(dataset)})[:_MAX_HASHES]


def was_seen(dataset: Dataset, hashes: Collection[int]) -> NDArray[np.bool_]:
    """(N,): whether each photo is among the `hashes`."""
    known = set(hashes)
    return np.array([short in known for short in _hashes(dataset)], np.bool_)


def _hashes(dataset: Dataset) -> list[int]:
    return (dataset.images.digests >> _DROPPED_BITS).tolist()
