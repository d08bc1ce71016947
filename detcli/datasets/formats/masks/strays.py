"""Stray pixels: specks that a slip of the brush or a threshold left in a mask."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from detcli.structures.masks import Bitmap

# A stray is smaller than 3x3 pixels, and this many times smaller than the set's small objects.
_NEVER_STRAY, _TIMES_SMALLER = 9, 16
# Small objects are at this quantile, so that a few which the photo's edge has cut do not count.
_SMALL = 0.01
# Specks that make up this share of what is painted were meant.
_MEANT_SHARE = 0.1


def least_area(areas: NDArray[np.int64], by_class: Sequence[NDArray[np.int64]]) -> int:
    """The fewest pixels that are no stray, among objects of these `areas`.

    It is 1 where the set, or one of its classes, has objects that really are tiny.
    """
    sound = areas[areas >= _NEVER_STRAY]
    if not len(sound):
        return 1
    small = np.quantile(sound, _SMALL, method="lower")
    least = min(math.ceil(small / _TIMES_SMALLER), _NEVER_STRAY)
    are_meant = (own[own < least].sum() > _MEANT_SHARE * own.sum() for own in (areas, *by_class))
    return 1 if any(are_meant) else least


def without_strays(mask: Bitmap, least: int) -> tuple[Bitmap, int]:
    """Remove the regions of under `least` pixels, and say how many there were."""
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(mask.pixels.astype(np.uint8))
    is_stray = boxes[:, cv2.CC_STAT_AREA] < least
    rest = Bitmap(mask.pixels & ~is_stray[np.asarray(labels, np.int32)], mask.left, mask.top)
    return rest.trimmed(), int(is_stray[1:].sum())
