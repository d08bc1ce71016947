"""Which values of an image of more than 8 bits become black, and which white.

Each image is stretched by its own values, so that neither the exposure nor the camera's units
matter. Stray pixels have no say. Nor is an image stretched until its noise looks like objects.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from detcli.config.model import UsualRange

Floats = NDArray[np.float32]

# A pixel stands out if it is this many times the noise from the ground.
_STANDS_OUT = 5
# Of those that do, this share may be specks of dirt, which are often far brighter than objects.
_SPECK_SHARE = 0.01
# The range reaches up to this share of itself further, for the peaks that the median filter cuts.
_SLACK = 0.25
# The range is at least this many times the noise, where training has not shown how much is usual.
# Objects that people can label have about that much. The most bounds what training can ask for.
_LEAST_CONTRAST, _MOST_CONTRAST = 16.0, 100.0
# New images may be this many times noisier than the noisiest tenth in training, and not be dimmed.
_NOISE_ALLOWANCE = 2
_SAMPLES = 1 << 18  # are enough for a median
_NEIGHBOURS = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)
# For Gaussian noise of deviation 1, the mean size of the smallest 80% of second differences.
_TRIMMED_MEAN = 0.5585 * 6**0.5


class Levels(NamedTuple):
    """What one channel of an image holds, or all three of a colour image."""

    low: float
    ground: float  # the median
    high: float
    noise: float  # its standard deviation

    @classmethod
    def measure(cls, values: Floats, without_specks: bool) -> Self | None:
        """From (H, W, C), in which NaN is no data. Gives None if there is nothing else."""
        is_missing = np.isnan(values)
        known = values[~is_missing] if is_missing.any() else values.ravel()
        if not known.size:
            return None
        ground, noise = float(np.median(_sample(known))), _noise(values)
        filled = np.where(is_missing, np.float32(ground), values)
        # This removes hot pixels, clusters of up to four of them, and hot lines.
        smooth = cv2.medianBlur(filled, 3)
        share = _SPECK_SHARE if without_specks else 0
        low = _extreme(smooth[smooth < ground - _STANDS_OUT * noise], share, smooth.min())
        high = _extreme(smooth[smooth > ground + _STANDS_OUT * noise], 1 - share, smooth.max())
        slack = _SLACK * (high - low)
        kept = known[(known >= low - slack) & (known <= high + slack)]
        return cls(float(kept.min(initial=low)), ground, float(kept.max(initial=high)), noise)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The levels of an image, from those of its windows. With none, it is blank."""
        lows, grounds, highs, noises = np.array(parts or [cls(0, 0, 0, 0)], np.float64).T
        return cls(lows.min(), float(np.median(grounds)), highs.max(), float(np.median(noises)))

    @property
    def span(self) -> float:
        return self.high - self.low

    @property
    def ground_share(self) -> float:
        """Where the ground lies, from 0 in a dark field to 1 in a bright one."""
        return (self.ground - self.low) / self.span if self.span else 0.0


def black_and_white(
    levels: Sequence[Levels], usual: Sequence[UsualRange] | None
) -> list[tuple[float, float]]:
    """The values that become black and white in each channel of an image.

    A channel with little in it stays faint: it is not stretched more than the others are.
    """
    usual = usual or [UsualRange(0, own.ground_share, _LEAST_CONTRAST) for own in levels]
    pairs = list(zip(levels, usual, strict=True))
    exposures = [own.span / known.span for own, known in pairs if known.span]
    exposure = np.quantile(exposures or [0], 0.5, method="higher")
    ranges = []
    for own, known in pairs:
        span = max(own.span, exposure * known.span, known.least_contrast * own.noise)
        # A wider range leaves the ground at its usual brightness.
        black = float(np.clip(own.ground - known.ground * span, own.high - span, own.low))
        ranges.append((black, black + span))
    return ranges


def without_hot_pixels(values: Floats, black: Floats, white: Floats) -> Floats:
    """Give each lone pixel of (H, W, C) that is out of range its nearest neighbour's value.

    It would look like a tiny object. A thin line stays, since its pixels have one another.
    """
    for is_outside, extreme in ((values > white, cv2.dilate), (values < black, cv2.erode)):
        if is_outside.any() and values.shape[0] * values.shape[1] > 1:
            values = np.where(is_outside, np.atleast_3d(extreme(values, _NEIGHBOURS)), values)
    return values


def usual_range(levels: Sequence[Levels]) -> UsualRange:
    """Sum up one channel of some training images."""
    spans = [own.span for own in levels]
    # A channel may show only a rare class, so its fullest images say what it is like.
    span = float(np.quantile(spans, 0.95, method="higher"))
    full = [own for own in levels if 4 * own.span >= span]
    contrasts = [own.span / own.noise for own in full if own.noise]
    least = np.quantile(contrasts, 0.1) / _NOISE_ALLOWANCE if contrasts else _LEAST_CONTRAST
    ground = np.median([own.ground_share for own in full])
    return UsualRange(*(float(f"{x:.4g}") for x in (span, ground, min(least, _MOST_CONTRAST))))


def _sample(values: NDArray[Any]) -> NDArray[Any]:
    return values[:: len(values) // _SAMPLES | 1]


def _extreme(standing_out: NDArray[Any], share: float, otherwise: Any) -> float:
    if share in (0, 1) or not standing_out.size:
        return float(otherwise)
    return float(np.quantile(_sample(standing_out), share))


def _noise(values: Floats) -> float:
    """From second differences, which are 0 on a slope. The largest are at edges, and left out."""
    rows = values[:: values.size // _SAMPLES + 1]
    sizes = np.abs(np.diff(rows, 2, axis=1)).ravel()
    sizes = np.sort(sizes[~np.isnan(sizes)])
    smallest = sizes[: len(sizes) * 4 // 5]
    return float(smallest.mean()) / _TRIMMED_MEAN if smallest.size else 0.0
