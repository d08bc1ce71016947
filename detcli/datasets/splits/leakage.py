"""A record of the photos that a model learnt from, so that it is not scored on those."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from detcli.datasets.dataset import Dataset
from detcli.datasets.splits.copies import copy_links
from detcli.datasets.splits.groups import connect, whole_groups

# The first 48 bits of each hash are kept. The limit is that of half a million photos, which take
# 13 MB of a model's file. Of more, the lowest hashes are a fair sample.
_DROPPED_BITS, _MAX_HASHES = np.uint64(16), 1_000_000


def add_photo_hashes(dataset: Dataset, earlier: Collection[int]) -> list[int]:
    """The hashes for a model to store: the `earlier` ones, and those of `dataset`."""
    return sorted({*earlier, *_hashes(dataset).ravel().tolist()})[:_MAX_HASHES]


def was_seen(dataset: Dataset, hashes: Collection[int]) -> NDArray[np.bool_]:
    """(N,): whether each photo, or a copy of it in `dataset`, is among the `hashes`."""
    is_known = np.isin(_hashes(dataset), np.fromiter(hashes, np.uint64)).any(1)
    if is_known.all() or not is_known.any():
        return np.asarray(is_known)
    return whole_groups(connect(len(dataset), copy_links(dataset)), np.asarray(is_known))


def _hashes(dataset: Dataset) -> NDArray[np.uint64]:
    """(N, 2): of each file, and of its pixels, which new metadata leave as they are."""
    images = dataset.images
    return np.column_stack([images.digests, images.pixel_digests]) >> _DROPPED_BITS
