"""From a small mask over a box to the image's pixels, in NumPy. `detcli.ops` has a faster way."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli.structures.masks import Bitmap


def paste_mask(
    mask: NDArray[Any], box: NDArray[Any], size: tuple[int, int], aligned: bool
) -> Bitmap:
    """Paste probabilities (h, w) over a box in an image of `size`, as `ops.paste_masks` does."""
    near, far = box[:2], box[2:]
    if not aligned:  # torchvision adds a border of zeros, and resizes that onto whole pixels.
        growth = np.array([(side + 2) / side for side in mask.shape[::-1]], np.float32)
        centre, half = (far + near) / 2, (far - near) / 2 * growth
        near, far = np.trunc(centre - half), np.trunc(centre + half) + 1
        mask = np.pad(mask, 1)
    # Beyond its box a mask fades to below one half, so no pixel is set there.
    left, top = np.floor(near).clip(min=0).astype(int).tolist()
    right, bottom = np.minimum(np.ceil(far), size[::-1]).astype(int).tolist()
    columns = bilinear_weights(np.arange(left, right) + 0.5, near[0], far[0], mask.shape[1])
    rows = bilinear_weights(np.arange(top, bottom) + 0.5, near[1], far[1], mask.shape[0])
    return Bitmap(rows @ mask @ columns.T >= 0.5, left, top)


def bilinear_weights(points: NDArray[Any], start: float, end: float, cells: int) -> NDArray[Any]:
    """(P, cells): how much each of the cells that span from `start` to `end` gives each point."""
    places = (points - start) / (end - start) * cells - 0.5
    return np.maximum(1 - np.abs(places[:, None] - np.arange(cells)), 0).astype(np.float32)
