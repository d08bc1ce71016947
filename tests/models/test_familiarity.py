"""The description of the training photos, on made-up features and on the pinned models."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from detcli.errors import FileError
from detcli.inference.backends.pytorch import TorchBackend, _channel_means
from detcli.models.checkpoint.card import ModelCard
from detcli.models.checkpoint.model_file import read_card, read_model, restore_model
from detcli.models.familiarity import Appearance, Familiarity
from detcli.transforms.preprocess import preprocess, preprocess_tile
from tests.models.inputs import input_spec

PINNED = Path(__file__).parents[1] / "promises/v1/yolov2.safetensors"
DIRECTIONS = np.random.default_rng(0).normal(size=(4, 48))


def views(count, seed, shift=0.0, spread=1.0, contrast=50.0):
    """Features that vary much in four directions, and a little in all."""
    random = np.random.default_rng(seed)
    varying = random.normal(size=(count, 4)) @ DIRECTIONS + random.normal(size=(count, 48))
    return [Appearance([np.square(row)], contrast) for row in 10 + spread * varying + shift]


def describe(training):
    return Familiarity.fit(training, range(len(training)), input_side=100)


def flagged(familiarity, some):
    return np.mean([familiarity.is_unfamiliar(view) for view in some])


@pytest.mark.parametrize("count", [10, 128])
def test_new_photos_of_the_kind_pass_and_others_do_not(count):
    familiarity = describe(views(count, seed=1))
    assert flagged(familiarity, views(400, seed=2)) <= 0.05
    assert flagged(familiarity, views(100, seed=3, shift=5)) >= 0.9


def test_a_few_odd_training_photos_are_known_and_do_not_widen_the_limit():
    odd = np.repeat([8, 0], 24)  # such as empty photos, which vary less than the others
    familiarity = describe(views(98, seed=1) + views(2, seed=2, shift=odd, spread=0.5))
    assert flagged(familiarity, views(50, seed=3, shift=odd, spread=0.5)) <= 0.1
    assert flagged(familiarity, views(50, seed=4, shift=odd[::-1] / 2)) >= 0.9


def test_identical_training_photos_leave_room_for_a_slight_change():
    familiarity = describe(views(10, seed=1, spread=0))
    assert flagged(familiarity, views(10, seed=2, spread=0.01)) == 0
    assert flagged(familiarity, views(10, seed=2)) == 1


def test_a_blank_photo_is_flagged_unless_training_had_one():
    usual, blank = views(30, seed=1), views(1, seed=1, contrast=2.0)
    assert flagged(describe(usual), blank) == 1
    assert flagged(describe(usual + blank), blank) == 0


def test_it_comes_back_from_a_files_metadata():
    familiarity = describe(views(20, seed=1))
    metadata = replace(read_card(PINNED), familiarity=familiarity).to_metadata()
    stored = ModelCard.from_metadata(metadata, PINNED).familiarity
    some = [views(1, seed, shift=seed / 10)[0] for seed in range(50)]
    assert list(map(stored.is_unfamiliar, some)) == list(map(familiarity.is_unfamiliar, some))
    assert 0 < flagged(stored, some) < 1
    with pytest.raises(FileError, match="damaged metadata"):
        ModelCard.from_metadata(metadata | {"familiarity": metadata["familiarity"][:400]}, PINNED)


@pytest.mark.parametrize(("factor", "can_tell"), [(1, True), (1.25, True), (2, False)])
def test_it_says_nothing_at_a_scale_that_it_does_not_know(factor, can_tell):
    card = read_card(PINNED)
    side = round(factor * max(card.model.input.size))
    card = replace(card, familiarity=replace(describe(views(10, seed=1)), input_side=side))
    assert (card.usable_familiarity is not None) == can_tell


def test_a_model_with_no_description_cannot_tell():
    tensors, card = read_model(PINNED)
    backend = TorchBackend(restore_model(tensors, card, PINNED), card, torch.device("cpu"))
    black = preprocess(np.zeros((64, 64, 3), np.uint8), card.model.input_spec)
    assert backend.detect([black], card.predict)[0].unfamiliar is None


def test_padding_is_left_out():
    wide = np.full((32, 128, 3), 200, np.uint8)
    letterboxed = preprocess(wide, input_spec(size=128, resize="letterbox"))
    tile = preprocess_tile(wide, 0, 0, 128, input_spec(size=128, resize="fit"))
    maps = torch.full((2, 1, 8, 8), 99.0)
    maps[0, :, 3:5], maps[1, :, :2] = 1, 2
    assert _channel_means([letterboxed, tile], maps).tolist() == [[1], [2]]
    assert np.array_equal(tile.own_pixels, wide)
