"""A made-up photo, for checking and timing a model where no real one is at hand."""

import cv2
import numpy as np

from detcli.media.raster import Pixels


def synthetic_image(height: int, width: int, channels: int = 3) -> Pixels:
    """Make noise at several scales, so that no two places score alike."""
    random = np.random.default_rng(0)
    layers = [
        cv2.resize(
            random.random((n, n, channels)), (width, height), interpolation=cv2.INTER_NEAREST
        )
        for n in (3, 7, 23, 200)
    ]
    return (255 * np.average(layers, axis=0, weights=(4, 3, 2, 1))).astype(np.uint8)
