"""Whether two pictures show the same thing."""

import cv2
import numpy as np
from numpy.typing import NDArray

from detcli.media.images import Pixels

_SIDE = 16
# Saving a photo again moves no block of 8x8 pixels by more than this many levels.
_BLOCK, _SAVING_NOISE = 8, 12
# Near duplicates differ by less than this share of their contrast. A judgement.
_NEAR = 0.2


def are_same_photo(first: Pixels, second: Pixels) -> bool:
    """Whether two pictures of one size differ only as two JPEGs of a photo do."""
    blocks = [max(side // _BLOCK, 1) for side in first.shape[1::-1]]
    small = [cv2.resize(each, blocks, interpolation=cv2.INTER_AREA) for each in (first, second)]
    return bool(cv2.absdiff(small[0], small[1]).max() <= _SAVING_NOISE)


def perceptual_hash(pixels: Pixels) -> NDArray[np.float16]:
    """Shrink a picture to (256,) grey values, less their mean so that lighting does not count."""
    stride = max(min(pixels.shape[:2]) // (8 * _SIDE), 1)
    sparse = pixels[::stride, ::stride].astype(np.float32)
    grey = cv2.resize(sparse, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).mean(2).ravel()
    return (grey - grey.mean()).astype(np.float16)


def are_near_duplicates(one: NDArray[np.float32], others: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Compare one perceptual hash with N others, giving (N,)."""
    return np.abs(others - one).mean(1) <= _NEAR * np.abs(one).mean()
