"""What LabelMe and CVAT share: objects that are drawn as several shapes."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from detcli.datasets.checks.problems import Problems
from detcli.datasets.records import ObjectRecord
from detcli.structures import rle
from detcli.structures.masks import Bitmap


def merged(parts: list[ObjectRecord], size: tuple[int, int] | None) -> ObjectRecord:
    """One object from the shapes of a group. Rectangles give its box, and the others its mask."""
    if len(parts) == 1:
        return parts[0]
    whole = ObjectRecord(parts[0].name, difficult=any(part.difficult for part in parts))
    if boxes := [part.box for part in parts if part.box]:
        (x1, y1), (x2, y2) = (pick(np.reshape(boxes, (-1, 2)), axis=0) for pick in (np.min, np.max))
        whole.box = (x1, y1, x2, y2)
    rings = [ring for part in parts if isinstance(part.mask, list) for ring in part.mask]
    bitmaps = [part.mask for part in parts if isinstance(part.mask, Bitmap)]
    whole.mask = rings or None
    if bitmaps:
        if size is None:
            raise ValueError("a group of masks needs the image's height and width")
        usable = [
            np.reshape(ring, (-1, 2))
            for ring in rings
            if len(ring) >= 6 and np.abs(ring).max() < 1e6
        ]
        pieces = [bitmap.to_rle(*size) for bitmap in bitmaps]
        whole.mask = dict(rle.union([*pieces, *(rle.from_rings([ring], *size) for ring in usable)]))
    return whole


def warn_of_skipped(skipped: Counter[Any], file: Path, problems: Problems) -> None:
    for kind, count in skipped.items():
        message = f"has {count} shapes of the type {kind}, which outline no object; skipped them."
        problems.warn("skipped-shape", file, message)
