"""COCO's run-length encoding: runs of 0s and 1s in turn, down each column, starting with 0s."""

from typing import Any, TypedDict, cast

import numpy as np
from hotcoco import mask as hotcoco_mask
from numpy.typing import NDArray


class Rle(TypedDict):
    size: list[int]  # height, width
    counts: str


def from_runs(runs: NDArray[Any], height: int, width: int) -> Rle:
    plain = {"size": [height, width], "counts": runs.tolist()}
    return _as_text(hotcoco_mask.frPyObjects(plain, height, width))


def from_rings(rings: list[NDArray[Any]], height: int, width: int) -> Rle:
    """The union of polygons, each (K, 2), rasterised exactly as the COCO API does."""
    return union([hotcoco_mask.fr_poly(ring.ravel().tolist(), height, width) for ring in rings])


def union(masks: list[Any]) -> Rle:
    return _as_text(hotcoco_mask.merge(masks))


def _as_text(encoded: dict[str, Any]) -> Rle:
    return {"size": list(encoded["size"]), "counts": encoded["counts"].decode()}


def area(mask: Rle) -> int:
    return hotcoco_mask.area(cast(dict[str, Any], mask))


def box(mask: Rle) -> NDArray[np.float64]:
    x, y, width, height = hotcoco_mask.to_bbox(cast(dict[str, Any], mask))
    return np.array([x, y, x + width, y + height])


def decode(mask: Rle) -> NDArray[np.bool_]:
    """The whole image's mask, (H, W)."""
    return hotcoco_mask.decode(cast(dict[str, Any], mask)).view(np.bool_)


def runs_of(counts: str) -> NDArray[np.int64]:
    """The run lengths that a compressed string holds. Raises ValueError if it is damaged.

    Each character carries five bits of a signed number, lowest first, and a sixth bit that says
    whether more follow. From the fourth on, a number is the change from the run before last.
    """
    codes = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - 48
    if not len(codes) or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        raise ValueError("its run-length string is damaged")
    last = np.flatnonzero(codes & 32 == 0)
    first = np.concatenate([[0], last[:-1] + 1])
    shifts = 5 * (np.arange(len(codes)) - np.repeat(first, last - first + 1))
    if shifts.max() > 30:
        raise ValueError("its run-length string is damaged")
    runs = np.add.reduceat((codes & 31) << shifts, first)
    runs -= (codes[last] & 16) << (shifts[last] + 1)
    runs[1::2] = runs[1::2].cumsum()
    runs[2::2] = runs[2::2].cumsum()
    return runs


def validated(mask: dict[str, Any], height: int, width: int) -> Rle:
    """An RLE from a file, in list or string form. Raises ValueError unless it fits the image."""
    size = [int(side) for side in mask["size"]]
    if size != [height, width]:
        raise ValueError(f"its RLE has size {size}, but the image's is {[height, width]}")
    counts = mask["counts"]
    runs = runs_of(counts) if isinstance(counts, str) else np.array(counts, np.int64, ndmin=1)
    pixels = height * width
    if runs.ndim != 1 or runs.sum() != pixels or not 0 <= runs.min() <= runs.max() <= pixels:
        raise ValueError(f"the runs of its RLE do not add up to the image's {pixels} pixels")
    return {"size": size, "counts": counts} if isinstance(counts, str) else from_runs(runs, *size)
