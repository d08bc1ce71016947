"""A mask as polygons with few corners, which a person can drag in a labelling tool."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from detcli.structures.masks import Bitmap

_TOLERANCE = 1.0  # in pixels
# A piece or a hole of fewer pixels is within that tolerance of nothing.
_SPECK = 4

Ring = NDArray[np.float64]  # (K, 2) of x and y


def mask_to_polygons(mask: Bitmap) -> list[Ring]:
    """A ring for each piece, largest first. A cut of no width leads to each of its holes."""
    if not mask.pixels.any():
        return []
    # OpenCV traces through the centres of pixels. At twice the size, each is nearest a corner.
    doubled = np.pad(mask.pixels.repeat(2, 0).repeat(2, 1), 1).view(np.uint8)
    traces, links = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    corners = [trace[:, 0] // 2 for trace in traces]
    areas, parents = [cv2.contourArea(each) for each in corners], links[0, :, 3]
    order = sorted(range(len(traces)), key=lambda index: -areas[index])
    kept = [index for index in order if areas[index] >= _SPECK] or order[:1]
    rings = {index: _simplify(corners[index]) for index in kept if parents[index] < 0}
    for hole in (index for index in kept if parents[index] in rings):
        rings[parents[hole]] = _bridge(rings[parents[hole]], _simplify(corners[hole]))
    return [ring + np.array([mask.left, mask.top]) for ring in rings.values()]


def _simplify(corners: NDArray[Any]) -> Ring:
    """Drop corners by Douglas and Peucker's method. A sliver keeps enough to have an area."""
    for tolerance in (_TOLERANCE, 0):
        ring = cv2.approxPolyDP(corners, tolerance, closed=True)[:, 0]
        if cv2.contourArea(ring) >= 0.8 * cv2.contourArea(corners):
            break
    return ring.astype(np.float64)


def _bridge(ring: Ring, other: Ring) -> Ring:
    """Join two rings into one, by a cut of no width where they are nearest."""
    distances = np.square(ring[:, None] - other).sum(2)
    here, there = np.unravel_index(distances.argmin(), distances.shape)
    return np.concatenate([ring[: here + 1], other[there:], other[: there + 1], ring[here:]])
