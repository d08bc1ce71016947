"""Chooses whether a photo that is far larger than the training photos is seen whole or in tiles.

Such a photo may show a wider field, whose objects are too small unless it is cut into tiles, or
come from a finer camera, whose objects are only right when it is seen whole. Its size cannot tell
which. So the model is shown it at several scales, and the one that it is surest at is taken.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.config.model import InputSpec
from detcli.config.photo_sizes import PhotoSizes
from detcli.inference.tiling import Tile, Tiling
from detcli.structures.instances import Objects
from detcli.transforms.geometry import place, square_input

# Detections down to this score count as evidence, whatever threshold the user asks for.
TRIAL_SCORE = 0.05
# A photo is far larger when it must shrink this many times more than a large training photo did.
_FAR_LARGER = 1.5
# A trial looks at no more tiles than this, spread over the photo.
_MOST_TRIAL_TILES = 36
# The weight of a detection with no confidence, which every trial starts with.
_PRIOR = 1.0

# What the model finds in each of some tiles of the photo, or with none in all of it.
Trial = Callable[[Sequence[Tile]], list[Objects]]


class TilingChoice(NamedTuple):
    """How to see a photo. It `is_informed` unless nothing was found at any scale."""

    tiling: Tiling | None
    is_informed: bool


def tilings_to_try(size: tuple[int, int], sizes: PhotoSizes, input: InputSpec) -> list[Tiling]:
    """Tilings from coarse to fine, down to the scale of training. An ordinary photo has none."""
    scale = _scale(size, input)
    if scale * _FAR_LARGER > _scale(sizes.large, input):
        return []
    usual_scale = _scale(sizes.usual, input)
    native_side = _scale((1024, 1024), square_input(input)) * 1024 / usual_scale
    # Steps of about a factor of two lead from the whole photo to the scale of training.
    steps = max(round(math.log2(usual_scale / scale)), 1)
    tilings = []
    for step in reversed(range(steps)):
        side = native_side * (usual_scale / scale) ** (step / steps)
        # An object no longer than the overlap lies whole in some tile.
        share = np.clip(sizes.object_side / native_side, 0.25, 0.5)
        tilings.append(Tiling(round(side), round(side * share)))
    return tilings


def choose_tiling(size: tuple[int, int], tilings: Sequence[Tiling], trial: Trial) -> TilingChoice:
    """Try the whole photo and then ever smaller tiles, until the model grows less sure."""
    best, best_confidence, has_found = None, -1.0, False
    for tiling, scores in _trials(size, tilings, trial):
        own = confidence(scores)
        if own > best_confidence:
            best, best_confidence = tiling, own
            has_found = bool((scores > 0.3).any())
        elif has_found and best_confidence > 0.3:
            break
    return TilingChoice(best, has_found)


def confidence(scores: NDArray[np.float32]) -> float:
    """The mean of the scores, each weighted by itself so that faint ones count little."""
    return float(np.square(scores).sum() / (scores.sum() + _PRIOR))


def _trials(
    size: tuple[int, int], tilings: Sequence[Tiling], trial: Trial
) -> Iterator[tuple[Tiling | None, NDArray[np.float32]]]:
    yield None, _scores(trial([]))
    for tiling in tilings:
        tiles = tiling.tiles(size)
        # A random sample, since an even stride could keep to a few columns.
        sample = np.random.default_rng(0).permutation(len(tiles))[:_MOST_TRIAL_TILES]
        yield tiling, _scores(trial([tiles[index] for index in sample]))


def _scores(found: list[Objects]) -> NDArray[np.float32]:
    return np.concatenate([np.zeros(0, np.float32), *(np.asarray(own.scores) for own in found)])


def _scale(size: tuple[int, int], input: InputSpec) -> float:
    """The factor by which an image of this height and width is resized for the network."""
    return math.sqrt(math.prod(place(size, input).resized) / math.prod(size))
