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
    """`scales` is (M, 2), from the labels' x and y to pixels. `refuse` hears of each bad RLE."""
    written = [record.mask if isinstance(record.mask, list) else () for record in objects]
    polygons = _polygons(written, scales)
    boxes = _polygon_boxes(polygons)
    counts = [""] * len(objects)
    for row, record in enumerate(objects):
        if isinstance(record.mask, dict | Bitmap):
            try:
                encoded = _rle(record.mask, image_of(row))
            except MALFORMED as error:
                refuse(row, error)
                continue
            if rle.area(encoded):
                counts[row], boxes[row] = encoded["counts"], rle.box(encoded)
    lost_a_ring = polygons.lengths < lengths_of(written)
    return MaskColumns(polygons, Ragged.of_text(counts), boxes, lost_a_ring)


def mask_areas(columns: MaskColumns, rows: NDArray[Any], sizes: NDArray[Any]) -> list[int]:
    """The pixels in the masks of `rows`, whose images have these `sizes`."""
    return [
        rle.area(
            rle.from_rings(rings, *size)
            if (rings := columns.polygons[row])
            else {"size": size, "counts": columns.rle_counts.text(row)}
        )
        for row, size in zip(rows.tolist(), sizes.tolist(), strict=True)
    ]


def _polygons(written: list[Any], scales: NDArray[np.float64]) -> Ragged:
    """Rings of at least three finite points."""
    rings = list(chain.from_iterable(written))
    owners = np.repeat(np.arange(len(written)), lengths_of(written))
    lengths = lengths_of(rings)
    if not (usable := (lengths >= 6) & (lengths % 2 == 0)).all():
        rings = [ring for ring, keep in zip(rings, usable.tolist(), strict=True) if keep]
        owners, lengths = owners[usable], lengths[usable]
    flat = array("d")
    for ring in rings:
        flat.extend(ring)
    points = np.frombuffer(flat).reshape(-1, 2)
    if (scales != 1).any():
        points *= np.repeat(scales[owners], lengths // 2, axis=0)
    by_ring = Ragged(points, starts_of(lengths // 2))
    # The bound also keeps the rasteriser, whose time follows a ring's length, from hanging.
    sane = ((points > -1e6) & (points < 1e6)).ravel()
    if not sane.all():
        kept = np.flatnonzero(np.logical_and.reduceat(sane, 2 * by_ring.starts[:-1]))
        by_ring, owners = by_ring.take(kept), owners[kept]
    return Ragged(by_ring, starts_of(np.bincount(owners, minlength=len(written))))


def _polygon_boxes(polygons: Ragged) -> NDArray[np.float64]:
    boxes = np.full((len(polygons), 4), np.nan)
    rings: Any = polygons.values
    if (present := polygons.lengths > 0).any():
        first_points = rings.starts[polygons.starts[:-1][present]]
        for axis in range(2):
            boxes[present, axis] = np.minimum.reduceat(rings.values[:, axis], first_points)
            boxes[present, axis + 2] = np.maximum.reduceat(rings.values[:, axis], first_points)
    return boxes


def _rle(mask: dict[str, Any] | Bitmap, checked: CheckedImage) -> rle.Rle:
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
