"""Which photos of one set are certainly those of another. A mere likeness is not enough."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli.datasets.dataset import Dataset
from detcli.errors import join_names
from detcli.media.recompression import is_recompressed
from detcli.media.thumbnails import possible_copies

log = logging.getLogger(__name__)

# A photo is compared with only so many namesakes, the most alike, however many there are.
_CANDIDATES = 4

Rows = list[int]


def find_same_photos(dataset: Dataset, earlier: Rows, later: Rows) -> dict[int, Rows]:
    """For each of the `later` images, the `earlier` ones that are the same photo.

    They are the same file, or have the same pixels, or one is a JPEG that was made of the other
    under its name, since a labelling tool may save a photo again.
    """
    images = dataset.images
    by_file = _grouped(earlier, images.digests.item)
    found = {row: by_file.get(images.digests.item(row), []) for row in later}

    def pixel_hash(row: int) -> Hashable:
        return dataset.size(row), hashlib.sha256(_content(dataset, row).tobytes()).digest()

    # A JPEG's stored hash is of a reduced picture, so it only says which are worth decoding.
    for known, queries in _matches(earlier, _unmatched(found), images.pixel_digests.item):
        by_pixels = _grouped(known, pixel_hash)
        found |= {row: by_pixels.get(pixel_hash(row), []) for row in queries}

    doubtful = set()
    for row, other in _alike_namesakes(dataset, earlier, _unmatched(found)):
        if found[row]:
            continue
        if _is_saved_again(dataset, row, other):
            found[row] = by_file[images.digests.item(other)]
        else:
            doubtful.add(row)
    if names := sorted(dataset.path(row).name for row in doubtful if not found[row]):
        log.info(
            "%d photos look like one of the same name in an earlier dataset, but differ from it. "
            "Both are kept: %s",
            len(names),
            join_names(names, 3),
        )
    return found


def _content(dataset: Dataset, row: int) -> NDArray[Any]:
    """An ordinary photo as RGB, however it was saved. A picture of any other hides too much."""
    is_ordinary = dataset.images.channel_counts[row] <= 1 and not dataset.images.is_deep[row]
    return dataset.pixels(row) if is_ordinary else dataset.raster(row).array


def _unmatched(found: dict[int, Rows]) -> Rows:
    return [row for row, same in found.items() if not same]


def _grouped(rows: Rows, key: Callable[[int], Hashable]) -> dict[Hashable, Rows]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def _matches(earlier: Rows, later: Rows, key: Callable[[int], Hashable]) -> list[tuple[Rows, Rows]]:
    """The earlier and the later rows of each key that both have."""
    known = _grouped(earlier, key)
    return [(known[value], rows) for value, rows in _grouped(later, key).items() if value in known]


def _alike_namesakes(dataset: Dataset, earlier: Rows, later: Rows) -> Iterator[tuple[int, int]]:
    """Pair later rows with earlier ones of their name and size that have much their thumbnail."""
    small = dataset.images.thumbnails
    namesakes = _matches(earlier, later, lambda row: (dataset.path(row).stem, dataset.size(row)))
    for known, queries in namesakes:
        for query, other in possible_copies(small[queries], small[known], _CANDIDATES).tolist():
            yield queries[query], known[other]


def _is_saved_again(dataset: Dataset, first: int, second: int) -> bool:
    one, other = dataset.path(first), dataset.path(second)
    max_pixels = int(dataset.images.sizes[first].prod())
    return (
        np.array_equal(_content(dataset, first), _content(dataset, second), equal_nan=True)
        or is_recompressed(one, other, max_pixels)
        or is_recompressed(other, one, max_pixels)
    )
