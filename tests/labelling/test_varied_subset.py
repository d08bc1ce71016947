"""Which photos stand for a set, from features that are made up."""

import numpy as np
import pytest

from detcli.labelling.varied_subset import find_unclear, varied_subset


def kinds_of_photo(sizes, spread=0.05):
    """Features around a corner for each kind, and each row's kind."""
    kinds = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(0).normal(0, spread, (len(kinds), len(sizes)))
    return (np.eye(len(sizes))[kinds] + noise).astype(np.float32), kinds


def pick(features, count):
    return varied_subset(features, np.zeros(len(features), bool), count)


@pytest.mark.parametrize("sizes", [[90, 5, 3, 1, 1], [30_000, 900, 300, 300, 200]])
def test_each_kind_gets_a_pick_though_one_is_most_of_the_set(sizes):
    features, kinds = kinds_of_photo(sizes)
    assert sorted(kinds[pick(features, 5)]) == [0, 1, 2, 3, 4]


def test_common_kinds_come_before_lone_oddities():
    features, kinds = kinds_of_photo([50, 50, 50, 1, 1, 1])
    features[kinds > 2] *= 3
    assert sorted(kinds[pick(features, 3)]) == [0, 1, 2]


@pytest.mark.parametrize("count", [3, 7, 12, 100])
def test_copies_are_picked_last_and_no_row_twice(count):
    features, kinds = kinds_of_photo([8, 2, 2], spread=0)
    chosen = pick(features, count)
    assert len(chosen) == len(set(chosen)) == min(count, 12)
    assert set(kinds[chosen[:3]]) == {0, 1, 2}


def test_unclear_photos_only_make_up_the_number():
    features, kinds = kinds_of_photo([4, 4])
    assert kinds[varied_subset(features, kinds == 0, 5)].tolist() == [1, 1, 1, 1, 0]


@pytest.mark.parametrize(
    ("photos", "unclear"),
    [
        ([(50, 0.4)] * 8 + [(1, 0.9), (50, 0.1)], [8, 9]),
        ([(50, 0.4)] * 2 + [(0.3, 0.9)] * 8, list(range(2, 10))),  # mostly taken at night
        ([(100, 0.6)] * 8 + [(11, 0.22)] * 2, []),  # a second kind, paler and softer
        ([(3, 0.1), (5, 0.14), (4, 0.12)], []),  # a camera that gives nothing better
        ([(0, 0)] * 3, []),
    ],
)
def test_a_photo_is_unclear_only_beside_much_clearer_ones(photos, unclear):
    contrast, sharpness = np.transpose(photos)
    assert np.flatnonzero(find_unclear(contrast, sharpness)).tolist() == unclear
