"""Lines and zones, drawn over a frame."""

from collections.abc import Sequence

import cv2
import numpy as np

from detcli.media.raster import Pixels
from detcli.results.drawing import Colour, caption_patch, line_width, place_caption
from detcli.tracking.regions import Region, Totals
from detcli.tracking.zones import Line

_COLOURS: dict[str, Colour] = {"line": (255, 230, 0), "zone": (0, 230, 255)}


def draw_regions(canvas: Pixels, regions: Sequence[Region], totals: Totals | None = None) -> None:
    """Draw each region, with its title and any totals at the first of its points that is free."""
    outlines = [
        np.round(each.shape if isinstance(each.shape, Line) else each.shape.corners).astype(
            np.int32
        )
        for each in regions
    ]
    width = line_width(canvas) + 1
    for region, points in zip(regions, outlines, strict=True):
        cv2.polylines(canvas, [points], True, _COLOURS[region.kind], width, cv2.LINE_AA)
    taken = np.zeros((0, 4), int)
    for region, points in zip(regions, outlines, strict=True):
        text = region.title if totals is None else f"{region.title}: {region.describe(totals)}"
        patch = caption_patch(canvas, text, _COLOURS[region.kind])
        taken = place_caption(canvas, patch, [*points, points.mean(0).astype(int)], taken)
