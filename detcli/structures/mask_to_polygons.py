"""A mask as polygons, for labelling tools and for formats that have no other masks."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from detcli.structures.masks import Bitmap, Mask, Polygons

_TOLERANCE = 1.0  # in pixels
# A piece or a hole of fewer pixels is within that tolerance of nothing.
_SPECK = 4

Ring = NDArray[np.float64]  # (K, 2) of x and y


def mask_to_polygons(mask: Bitmap) -> list[Ring]:
    """A ring for each piece, largest first, with few corners, which a person can drag.

    A cut of no width leads to each of a piece's holes.
    """
    if not mask.pixels.any():
        return []
    traces, parents = _trace(mask, cv2.CHAIN_APPROX_NONE)
    areas = [cv2.contourArea(trace) for trace in traces]
    order = sorted(range(len(traces)), key=lambda index: -areas[index])
    kept = [index for index in order if areas[index] >= _SPECK] or order[:1]
    return _with_holes({index: _simplify(traces[index]) for index in kept}, parents, mask)


def rings_of(mask: Mask | None) -> list[Ring]:
    """Rings whose union is exactly the mask. Those of a bitmap follow the edge of every pixel."""
    if isinstance(mask, Polygons):
        return mask.rings
    pieces = [] if mask is None else pieces_of(mask)
    return [join_rings(outline, holes) for outline, *holes in pieces]


def pieces_of(mask: Bitmap) -> list[list[Ring]]:
    """Each piece of a mask, along the edge of every pixel, as its outline and then its holes."""
    if not mask.pixels.any():
        return []
    traces, parents = _trace(mask, cv2.CHAIN_APPROX_SIMPLE)
    corner = np.array([mask.left, mask.top], np.float64)
    rings = [trace[(trace != np.roll(trace, 1, 0)).any(1)] + corner for trace in traces]
    outlines = np.flatnonzero(parents < 0)
    return [[rings[i] for i in (own, *np.flatnonzero(parents == own))] for own in outlines]


def join_rings(first: Ring, others: list[Ring]) -> Ring:
    """Make one ring, by a cut of no width from `first` to each of the others where it is nearest.

    Those inside `first` become its holes, and those outside further pieces.
    """
    if not others:
        return first
    tree = KDTree(first)
    places, detours = [], []
    for ring in others:
        distances, nearest = tree.query(ring)
        there = distances.argmin()
        here = nearest[there]
        detours.append(np.concatenate([ring[there:], ring[: there + 1], first[here : here + 1]]))
        places += [here + 1] * len(detours[-1])
    return np.insert(first, places, np.concatenate(detours), axis=0)


def _trace(mask: Bitmap, method: int) -> tuple[list[NDArray[Any]], NDArray[Any]]:
    """Trace each piece and hole along the pixels' edges. Also give each hole's piece, else -1."""
    # OpenCV traces through the centres of pixels. At twice the size, each is nearest a corner.
    doubled = np.pad(mask.pixels.repeat(2, 0).repeat(2, 1), 1).view(np.uint8)
    traces, links = cv2.findContours(doubled, cv2.RETR_CCOMP, method)
    return [trace[:, 0] // 2 for trace in traces], links[0, :, 3]


def _with_holes(rings: dict[int, Ring], parents: NDArray[Any], mask: Bitmap) -> list[Ring]:
    """Join each piece with its holes, and move it to the mask's place in the image."""
    holes: dict[int, list[Ring]] = {index: [] for index in rings if parents[index] < 0}
    for index, ring in rings.items():
        if parents[index] in holes:
            holes[parents[index]].append(ring)
    corner = np.array([mask.left, mask.top])
    return [join_rings(rings[piece], own) + corner for piece, own in holes.items()]


def _simplify(corners: NDArray[Any]) -> Ring:
    """Drop corners by Douglas and Peucker's method. A sliver keeps enough to have an area."""
    for tolerance in (_TOLERANCE, 0):
        ring = cv2.approxPolyDP(corners, tolerance, closed=True)[:, 0]
        if cv2.contourArea(ring) >= 0.8 * cv2.contourArea(corners):
            break
    return ring.astype(np.float64)
