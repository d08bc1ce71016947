"""What one mask file shows, in few enough numbers to keep those of a whole set."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from detcli.datasets.formats.masks import decode
from detcli.datasets.formats.masks.decode import NEIGHBOURS

# A region is the connected pixels of one value. The ground is the commonest value along the file's
# edges. A region `touches` one of another value than that, and `is_enclosed` if it meets no ground.
REGION = np.dtype([("value", float), ("area", int), ("touches", bool), ("is_enclosed", bool)])
Regions = NDArray[np.void]  # (R,) of REGION


class MaskStats(NamedTuple):
    """The regions of one mask file. A soft mask is rounded to its levels first."""

    regions: Regions
    border: Counter[float]  # the pixels of each value along the image's edges
    indices: dict[float, int]
    is_soft: bool
    is_photo: bool

    @property
    def values(self) -> list[float]:
        return np.unique(self.regions["value"]).tolist()


def mask_stats(file: Path, max_pixels: int, page: int = 0) -> MaskStats:
    image = decode.read_mask_image(file, max_pixels, page)
    values, is_soft, is_photo = image.values, decode.is_soft(image), False
    if is_soft:
        values = decode.quantise(values, decode.find_levels(image))
        is_photo = decode.looks_like_a_photo(image.values, values)
    border = Counter(np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]]).tolist())
    regions = _regions(values, ground=border.most_common(1)[0][0])
    return MaskStats(regions, border, {} if is_soft else image.indices, is_soft, is_photo)


def join_regions(files: list[Regions]) -> Regions:
    return np.concatenate([np.empty(0, REGION), *files])


def _regions(values: decode.Values, ground: float) -> Regions:
    is_ground = values == ground
    highest = cv2.dilate(np.where(is_ground, -np.inf, values), NEIGHBOURS)
    lowest = cv2.erode(np.where(is_ground, np.inf, values), NEIGHBOURS)
    meets_other = lowest < highest
    meets_ground = cv2.dilate(is_ground.astype(np.uint8), NEIGHBOURS) > 0
    found = []
    for value, mask in decode.bitmaps_by_value(values):
        height, width = mask.pixels.shape
        window = np.s_[mask.top : mask.top + height, mask.left : mask.left + width]
        count, labels, boxes, _ = cv2.connectedComponentsWithStats(mask.pixels.astype(np.uint8))
        own = np.empty(count, REGION)
        own["value"], own["area"] = value, boxes[:, cv2.CC_STAT_AREA]
        own["touches"] = np.bincount(labels[meets_other[window]], minlength=count) > 0
        own["is_enclosed"] = np.bincount(labels[meets_ground[window]], minlength=count) == 0
        found.append(own[1:])  # The label 0 is for the pixels of other values.
    return join_regions(found)
