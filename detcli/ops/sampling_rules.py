"""Where in a box the kernel of `roi_align.py` takes its samples. csrc/common/roi_align.h agrees."""

from enum import IntEnum

MOST_SAMPLES = 256  # along each axis of one bin


class Rule(IntEnum):
    """ROI align with and without the half-pixel shift, and `resize_and_crop`'s two modes."""

    ALIGNED = 0
    UNALIGNED = 1
    CROP_BILINEAR = 2
    CROP_NEAREST = 3
