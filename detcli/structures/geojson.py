"""An object's outline as a GeoJSON geometry (RFC 7946)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from detcli.structures.mask_to_polygons import Ring, pieces_of
from detcli.structures.masks import Bitmap, Mask, Polygons

# A billionth of a degree is a tenth of a millimetre.
_DECIMALS = 9


def geometry(
    box: Sequence[float], mask: Mask | None, place: Callable[[Ring], Ring] | None = None
) -> dict[str, Any]:
    """The mask, or else the box, in pixels or in the coordinates that `place` turns those into."""
    pieces = pieces_of(mask) if isinstance(mask, Bitmap) else []
    if isinstance(mask, Polygons):
        pieces = [[ring] for ring in mask.rings]
    pieces = pieces or [[np.array(box, np.float64)[[[0, 1], [2, 1], [2, 3], [0, 3]]]]]
    polygons = [
        [_closed(place(ring) if place else ring, is_hole=i > 0) for i, ring in enumerate(rings)]
        for rings in pieces
    ]
    if len(polygons) == 1:
        return {"type": "Polygon", "coordinates": polygons[0]}
    return {"type": "MultiPolygon", "coordinates": polygons}


def _closed(ring: Ring, is_hole: bool) -> list[list[float]]:
    """An outline runs anticlockwise and a hole clockwise, and each ends where it began."""
    x, y = (ring - ring[0]).T
    is_anticlockwise = x @ np.roll(y, -1) > y @ np.roll(x, -1)
    points = (ring[::-1] if is_anticlockwise == is_hole else ring).round(_DECIMALS).tolist()
    return [*points, points[0]]
