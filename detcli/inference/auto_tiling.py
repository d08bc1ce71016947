"""Chooses whether a photo that is far larger than the training photos is seen whole or in tiles.

Such a photo may show a wider field, whose objects are too small unless it is cut into tiles, or
come from a finer camera, whose objects are only right when it is seen whole. Its size cannot tell
which. So the model is shown it at several scales, and the one that it is surest at is taken.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detcli.config.model import InputSpec
from detcli.config.photo_sizes import PhotoSizes
from detcli.inference.tiling import Tile, Tiling, are_cut, are_in_core
from detcli.structures.instances import Objects
from detcli.transforms.geometry import place, square_input

# Detections down to this score count as evidence, whatever threshold the user asks for.
TRIAL_SCORE = 0.05
# A photo is far larger when it must shrink this many times more than a large training photo did.
_FAR_LARGER = 1.5
# A trial takes this many tiles at a time. It ends once their scores add up to the second number.
_TRIAL_TILES, _ENOUGH_EVIDENCE = 16, 5
# Above the first confidence something has been found. Above the second, the model is so sure that
# finer scales get only one round of tiles, or as much of a sparse field as it took to get sure.
_FOUND, _SURE = 0.3, 0.5
# These two were tuned on mosaics and enlargements of photos held out of five training sets.
_PRIOR, _WEIGHT_OF_NUMBERS = 0.3, 0.05

# What the model finds in each of some tiles, in the tile's pixels. With none, it sees the whole.
Detect = Callable[[Sequence[Tile]], list[Objects]]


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


def choose_tiling(size: tuple[int, int], tilings: Sequence[Tiling], detect: Detect) -> TilingChoice:
    """Try the whole photo, of this height and width, and then each of the `tilings`."""
    whole = _Evidence()
    whole.add(detect([])[0], tile=None)
    best, best_confidence, share_needed = None, whole.confidence(), 0.0
    for tiling in tilings:
        # In a random order, so that the first few stand for all.
        tiles, evidence = tiling.tiles(size), _Evidence()
        random.Random(0).shuffle(tiles)
        enough_views = 2 * share_needed * len(tiles) if best_confidence > _SURE else math.inf
        for start in range(0, len(tiles), _TRIAL_TILES):
            some = tiles[start : start + _TRIAL_TILES]
            for found, tile in zip(detect(some), some, strict=True):
                evidence.add(found, tile)
            if evidence.scores >= _ENOUGH_EVIDENCE or evidence.views >= enough_views:
                break
        share_seen = evidence.views / len(tiles)
        confidence = evidence.confidence(share_seen)
        if confidence > best_confidence:
            best, best_confidence, share_needed = tiling, confidence, share_seen
    return TilingChoice(best, is_informed=best_confidence > _FOUND)


@dataclass
class _Evidence:
    """Sums over the detections at one scale."""

    views: int = 0
    scores: float = 0.0
    squares: float = 0.0  # of the scores of those that no tile's edge cuts

    def add(self, found: Objects, tile: Tile | None) -> None:
        assert found.scores is not None
        scores = uncut = found.scores
        if tile:
            window, core = np.array(tile.window), np.array(tile.core)
            boxes = found.boxes + window[[0, 1, 0, 1]]
            is_own = are_in_core(boxes, core)
            scores, uncut = scores[is_own], scores[is_own & ~are_cut(boxes, window, core)]
        self.views += 1
        self.scores += float(scores.sum())
        self.squares += float(np.square(uncut).sum())

    def confidence(self, share_seen: float = 1.0) -> float:
        """About the mean score, with each weighted by itself so that faint ones count little.

        A cut detection counts as wrong: tiles that are too small show only parts of objects.
        Between two scales that are about as sure, the one that finds more wins.
        """
        mean = self.squares / (self.scores + _PRIOR)
        return mean * (self.squares / share_seen) ** _WEIGHT_OF_NUMBERS


def _scale(size: tuple[int, int], input: InputSpec) -> float:
    """The factor by which an image of this height and width is resized for the network."""
    return math.sqrt(math.prod(place(size, input).resized) / math.prod(size))
