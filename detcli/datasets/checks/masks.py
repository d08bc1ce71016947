"""The masks of a split, from the forms that readers hand over to flat, checked columns."""

from array import array
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.datasets.checks.images import CheckedImage
from detcli.datasets.checks.problems import MALFORMED
from detcli.datasets.records import ObjectRecord
from detcli.structures import rle
from detcli.structures.affine import scaling
from detcli.structures.masks import Bitmap
from detcli.structures.ragged import Ragged, lengths_of, starts_of


class MaskColumns(NamedTuple):
    """The masks of M objects. Each has polygons, an RLE or neither."""

    polygons: Ragged
    rle_counts: Ragged
    boxes: NDArray[np.float64]  # (M, 4); NaN for an object with no usable mask
    lost_a_ring: NDArray[np.bool_]


def mask_columns(
    objects: list[ObjectRecord],
    image_of: Callable[[int], CheckedImage],
    scales: NDArray[np.float64],
    refuse: Callable[[int, Exception], None],
) -> MaskColumns:
    """Gather the masks. `scales` (M, 2) turns x and y into pixels; `refuse` gets each bad RLE."""
    written = [record.mask if isinstance(record.mask, list) else () for record in objects]
    polygons = _valid_polygons(written, scales)
    boxes = _polygon_boxes(polygons)
    counts = [""] * len(objects)
    for row, record in enumerate(objects):
        if isinstance(record.mask, dict | Bitmap):
            try:
                encoded = _to_rle(record.mask, image_of(row))
            except MALFORMED as error:
                refuse(row, error)
                continue
            if rle.area(encoded):
                counts[row], boxes[row] = encoded["counts"], rle.box(encoded)
    lost_a_ring = polygons.lengths < lengths_of(written)
    return MaskColumns(polygons, Ragged.of_text(counts), boxes, lost_a_ring)


def mask_areas(columns: MaskColumns, rows: NDArray[Any], sizes: NDArray[Any]) -> list[int]:
    """Count the pixels in the masks of `rows`, whose images have these `sizes`."""
    areas = []
    for row, size in zip(rows.tolist(), sizes.tolist(), strict=True):
        if rings := columns.polygons[row]:
            areas.append(rle.area(rle.from_rings(rings, *size)))
        else:
            areas.append(rle.area({"size": size, "counts": columns.rle_counts.text(row)}))
    return areas


def _valid_polygons(written: list[Any], scales: NDArray[np.float64]) -> Ragged:
    """Scale the rings to pixels, and keep those of at least three finite points."""
    rings = list(chain.from_iterable(written))
    object_index = np.repeat(np.arange(len(written)), lengths_of(written))
    lengths = lengths_of(rings)
    usable = (lengths >= 6) & (lengths % 2 == 0)
    if not usable.all():
        rings = [ring for ring, keep in zip(rings, usable.tolist(), strict=True) if keep]
        object_index, lengths = object_index[usable], lengths[usable]
    flat = array("d")
    for ring in rings:
        flat.extend(ring)
    points = np.frombuffer(flat).reshape(-1, 2)
    if (scales != 1).any():
        points *= np.repeat(scales[object_index], lengths // 2, axis=0)
    by_ring = Ragged(points, starts_of(lengths // 2))
    # The bound also keeps the rasteriser, whose time follows a ring's length, from hanging.
    sane = ((points > -1e6) & (points < 1e6)).ravel()
    if not sane.all():
        kept = np.flatnonzero(np.logical_and.reduceat(sane, 2 * by_ring.starts[:-1]))
        by_ring, object_index = by_ring.take(kept), object_index[kept]
    return Ragged(by_ring, starts_of(np.bincount(object_index, minlength=len(written))))


def _polygon_boxes(polygons: Ragged) -> NDArray[np.float64]:
    boxes = np.full((len(polygons), 4), np.nan)
    rings: Any = polygons.values
    present = polygons.lengths > 0
    if present.any():
        first_points = rings.starts[polygons.starts[:-1][present]]
        for axis in range(2):
            boxes[present, axis] = np.minimum.reduceat(rings.values[:, axis], first_points)
            boxes[present, axis + 2] = np.maximum.reduceat(rings.values[:, axis], first_points)
    return boxes


def _to_rle(mask: dict[str, Any] | Bitmap, checked: CheckedImage) -> rle.Rle:
    height, width = checked.size
    declared = checked.record.size or checked.size
    if isinstance(mask, dict):
        (encoded,) = rle.validated([mask], [declared])
        if declared == checked.size:
            return encoded
        mask = Bitmap.from_rle(encoded)
    if declared != checked.size:
        mask = mask.transformed(scaling(width / declared[1], height / declared[0]))
    return mask.to_rle(height, width)
