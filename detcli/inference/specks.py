"""Drops the stray specks of a mask, which would stretch its object's length and box."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from detcli.config.predict import PredictConfig
from detcli.structures import rle
from detcli.structures.instances import Objects
from detcli.structures.masks import Bitmap


def clean_masks(found: Objects, options: PredictConfig) -> Objects:
    """Drop the specks of each RLE mask. This is also done when AP is measured."""
    if found.masks is None or not options.speck_share:
        return found
    boxes, masks = found.boxes.copy(), found.masks.copy()
    for row, runs in enumerate(rle.decode_runs(masks.tolist())):
        height, width = masks[row]["size"]
        if _is_plainly_one_piece(runs, height):
            continue
        mask = Bitmap.from_runs(runs, height)
        cleaned = without_specks(mask, options.speck_share)
        if cleaned is not mask:
            masks[row] = cleaned.to_rle(height, width)
            boxes[row] = shrunk_box(boxes[row], mask, cleaned)
    return replace(found, boxes=boxes, masks=masks)


def without_specks(mask: Bitmap, share: float) -> Bitmap:
    """Drop the pieces smaller than this share of the largest. It may give `mask` itself."""
    count, pieces = cv2.connectedComponents(mask.pixels.view(np.uint8))
    if count <= 2:  # Piece 0 is the background.
        return mask
    areas = np.bincount(pieces[mask.pixels])[1:]
    is_kept = areas >= share * areas.max()
    if is_kept.all():
        return mask
    return Bitmap(np.append(False, is_kept).take(np.asarray(pieces, np.int32)), mask.left, mask.top)


def shrunk_box(box: NDArray[Any], before: Bitmap, after: Bitmap) -> NDArray[Any]:
    """Pull in those sides of a box (4,) from which its mask has drawn back."""
    old, new = before.trimmed().box(), after.trimmed().box()
    inside = new.clip(np.tile(box[:2], 2), np.tile(box[2:], 2))
    shrunk = np.where(new == old, box, inside)
    # A mask from SAM may be left wholly outside its box.
    return shrunk if (shrunk[2:] > shrunk[:2]).all() else new


def _is_plainly_one_piece(runs: NDArray[np.int64], height: int) -> bool:
    """Whether each column has one run, beside the last one's. That spares most masks decoding."""
    edges = runs.cumsum()
    starts, ends = edges[:-1:2], edges[1::2]
    is_beside = (starts[1:] - height < ends[:-1]) & (ends[1:] - height > starts[:-1])
    return bool(is_beside.all() and (starts // height == (ends - 1) // height).all())
