"""COCO's run-length encoding: runs of 0s and 1s in turn, down each column, starting with 0s."""

from collections.abc import Sequence
from typing import Any, TypedDict, cast

import numpy as np
from hotcoco import mask as hotcoco_mask
from numpy.typing import NDArray

# Masks are checked this many at a time: enough to hide NumPy's calls, and few enough for the cache.
_BATCH = 500
_MOST_DIGITS = 7


class Rle(TypedDict):
    """A mask in COCO's compressed form."""

    size: list[int]  # height, width
    counts: str


def from_runs(runs: NDArray[Any], height: int, width: int) -> Rle:
    plain = {"size": [height, width], "counts": runs.tolist()}
    return _with_str_counts(hotcoco_mask.frPyObjects(plain, height, width))


def from_rings(rings: list[NDArray[Any]], height: int, width: int) -> Rle:
    """The union of polygons, each (K, 2), rasterised exactly as the COCO API does."""
    return union([hotcoco_mask.fr_poly(ring.ravel().tolist(), height, width) for ring in rings])


def union(masks: list[Any]) -> Rle:
    return _with_str_counts(hotcoco_mask.merge(masks))


def _with_str_counts(encoded: dict[str, Any]) -> Rle:
    return {"size": list(encoded["size"]), "counts": encoded["counts"].decode()}


def area(mask: Rle) -> int:
    return hotcoco_mask.area(cast(dict[str, Any], mask))


def areas(masks: list[Rle]) -> NDArray[np.float64]:
    return np.asarray(hotcoco_mask.area(cast(list[dict[str, Any]], masks)), np.float64)


def box(mask: Rle) -> NDArray[np.float64]:
    x, y, width, height = hotcoco_mask.to_bbox(cast(dict[str, Any], mask))
    return np.array([x, y, x + width, y + height])


def decode(mask: Rle) -> NDArray[np.bool_]:
    """The whole image's mask, (H, W)."""
    return hotcoco_mask.decode(cast(dict[str, Any], mask)).view(np.bool_)


def decode_runs(masks: Sequence[Rle]) -> list[NDArray[np.int64]]:
    """Each mask's run lengths. Reading many at once is several times quicker than one by one."""
    if not len(masks):
        return []
    runs, starts = _all_runs([mask["counts"] for mask in masks])
    return np.split(runs, starts[1:])


def validated(masks: Sequence[dict[str, Any]], sizes: Sequence[Sequence[int]]) -> list[Rle]:
    """Check and compress RLEs from a file. Raises ValueError unless each fits its image."""
    checked = [_compressed(mask, *size) for mask, size in zip(masks, sizes, strict=True)]
    for first in range(0, len(checked), _BATCH):
        batch = checked[first : first + _BATCH]
        _check_runs(*_all_runs([mask["counts"] for mask in batch]), sizes[first : first + _BATCH])
    return checked


def _compressed(mask: dict[str, Any], height: int, width: int) -> Rle:
    size, counts = list(map(int, mask["size"])), mask["counts"]
    if size != [height, width]:
        raise ValueError(f"its RLE has size {size}, but the image's is {[height, width]}")
    if isinstance(counts, str):
        return {"size": size, "counts": counts}
    runs = np.array(counts or 0, np.int64, ndmin=1)
    _check_runs(runs, np.zeros(1, np.int64), [size])
    return from_runs(runs, height, width)


def _check_runs(runs: NDArray[Any], starts: NDArray[Any], sizes: Sequence[Sequence[int]]) -> None:
    pixels = np.prod(sizes, axis=1)
    in_range = runs.ndim == 1 and 0 <= runs.min() <= runs.max() <= pixels.max()
    if not in_range or (np.add.reduceat(runs, starts) != pixels).any():
        raise ValueError("the runs of its RLE do not add up to the image's pixels")


def _all_runs(strings: Sequence[str]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The runs of all the strings, one after another, and where each string's start.

    From the fourth on, a string's numbers are the change from the run before last.
    """
    runs, starts = _decode_numbers(strings)
    firsts, runs[starts] = runs[starts], 0
    for parity in range(2):
        sums = np.concatenate([[0], runs[parity::2]]).cumsum()
        own_starts = (starts + 1 - parity) // 2
        lengths = np.diff(own_starts, append=len(sums) - 1)
        runs[parity::2] = sums[1:] - sums[own_starts].repeat(lengths)
    runs[starts] = firsts
    return runs, starts


def _decode_numbers(strings: Sequence[str]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Decode the strings' signed numbers, and give the index of each string's first."""
    # A character holds five bits of a number, lowest first, and a sixth if more follow.
    codes = np.frombuffer("".join(strings).encode(), np.uint8) - np.uint8(48)
    bounds, last = np.cumsum([0, *map(len, strings)]), np.flatnonzero(codes < 32)
    digits = np.diff(last, prepend=-1)
    is_whole = all(strings) and codes.max() < 64 and (codes[bounds[1:] - 1] < 32).all()
    if not is_whole or digits.max() > _MOST_DIGITS:
        raise ValueError("its run-length string is damaged")
    numbers = (codes[last] ^ 16).astype(np.int64) - 16  # The highest digit carries the sign.
    longer = np.flatnonzero(digits > 1)
    for place in range(1, digits.max()):
        numbers[longer] = numbers[longer] << 5 | codes[last[longer] - place] & 31
        longer = longer[digits[longer] > place + 1]
    return numbers, np.searchsorted(last, bounds[:-1])
