"""Gives a trained model the description of its training photos, by which it flags other ones."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from detcli.datasets.dataset import Dataset
from detcli.inference.backends.pytorch import TorchBackend
from detcli.media.raster import Pixels
from detcli.models.checkpoint.card import ModelCard
from detcli.models.checkpoint.model_file import is_model_file, read_model, restore_model
from detcli.models.checkpoint.weights import write_tensors
from detcli.models.familiarity import Appearance, Familiarity
from detcli.runtime.prefetch import prefetched
from detcli.transforms.preprocess import NetworkInput, preprocess, preprocess_tile

# With fewer photos, there is no telling how much such photos vary.
_FEWEST_PHOTOS = 5
_FEWEST_VIEWS, _MOST_VIEWS, _MOST_VIEWS_OF_A_PHOTO = 32, 128, 4
# These keep the work to seconds: the pixels that the network sees, and those that are decoded.
_INPUT_PIXELS, _DECODED_PIXELS = 8e6, 300e6
# A varied view's light and scale differ from its photo's by up to this factor.
_VARIATION = 1.2


def describe_photos_in(files: Iterable[Path], dataset: Dataset, device: torch.device) -> None:
    """Add the description to each of the model files that exists and lacks it."""
    by_step: dict[int, Familiarity | None] = {}  # The best model is often the last one too.
    for file in filter(is_model_file, files):
        tensors, card = read_model(file)
        if card.familiarity:
            by_step[card.step] = card.familiarity
            continue
        if card.step not in by_step:
            backend = TorchBackend(restore_model(tensors, card, file), card, device)
            by_step[card.step] = describe_photos(backend, card, dataset)
        if familiarity := by_step[card.step]:
            write_tensors(file, tensors, replace(card, familiarity=familiarity).to_metadata())


def describe_photos(backend: TorchBackend, card: ModelCard, dataset: Dataset) -> Familiarity | None:
    """Show the model a sample of the photos, as prediction would. Too few photos give None."""
    if len(dataset) < _FEWEST_PHOTOS:
        return None
    input = card.model.input_spec
    view_count = _affordable(_INPUT_PIXELS, math.prod(input.size))
    photo_count = min(view_count, _affordable(_DECODED_PIXELS, dataset.images.sizes.prod(1).mean()))
    photos = _sample(dataset, photo_count)
    views_each = min(round(view_count / len(photos)), _MOST_VIEWS_OF_A_PHOTO)

    def views_of(place: int) -> list[NetworkInput]:
        pixels = dataset.pixels(photos[place], input)
        random = np.random.default_rng(place)
        turns = range(place, place + views_each)
        return [_view(pixels, card, random, is_varied=turn % 2 == 1) for turn in turns]

    appearances: list[Appearance] = []
    for views in prefetched(views_of, range(len(photos)), backend.feeding_threads):
        for view in views:  # One by one, since their canvases may differ.
            appearances += backend.appearances([view])
    if not all(np.isfinite(means).all() for each in appearances for means in each.means):
        return None  # Its training diverged.
    return Familiarity.fit(appearances, np.repeat(photos, views_each).tolist(), max(input.size))


def _affordable(budget: float, pixels_each: float) -> int:
    return int(np.clip(budget / pixels_each, _FEWEST_VIEWS, _MOST_VIEWS))


def _sample(dataset: Dataset, count: int) -> list[int]:
    """A random sample of the photos. Those without objects are in it, however rare they are."""
    order = np.random.default_rng(0).permutation(len(dataset))
    empty = order[dataset.object_counts()[order] == 0][: count // 16]
    return [*empty.tolist(), *order[~np.isin(order, empty)].tolist()][:count]


def _view(
    pixels: Pixels, card: ModelCard, random: np.random.Generator, is_varied: bool
) -> NetworkInput:
    """A photo or one of its tiles, as prediction shows it, or else slightly varied.

    Training photos may be all but identical. The variations keep a small change of lamp, lens or
    resolution, which does a model no harm, from looking strange beside them.
    """
    input, side = card.model.input_spec, card.predict.tile_side
    gain = _VARIATION ** random.uniform(-1, 1) if is_varied else 1
    zoom = random.uniform(1, _VARIATION) if is_varied else 1
    size = np.array(pixels.shape[:2])
    window = np.ceil(np.array([side, side] if side else size) / zoom).astype(np.int64)
    top, left = random.integers(np.maximum(size - window, 0) + 1).tolist()
    if side:
        view = preprocess_tile(pixels, left, top, int(window[0]), input)
    else:
        view = preprocess(pixels[top : top + window[0], left : left + window[1]], input)
    lit = (view.pixels * np.float32(gain)).clip(0, 255)
    return view._replace(pixels=lit.astype(view.pixels.dtype))
