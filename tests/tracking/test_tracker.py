import numpy as np
import pytest

from detcli.tracking.tracker import Tracker
from tests.tracking.scenes import RATE, as_objects, seen


def keys_of(frames, rate=RATE):
    tracker = Tracker()
    return [tracker.update(i / rate, as_objects(own)).keys for i, own in enumerate(frames)]


@pytest.mark.parametrize("rate", [3, 25, 120])
@pytest.mark.parametrize("scale", [0.25, 10])
def test_two_that_pass_each_other_keep_their_numbers_at_any_rate_and_size(rate, scale):
    times = np.arange(4 * rate) / rate
    frames = [
        [seen(scale * 60 * t, 0, scale * 40), seen(scale * (240 - 60 * t), 5 * scale, scale * 40)]
        for t in times
    ]
    assert keys_of(frames, rate) == [[0, 1]] * len(frames)


def test_parts_on_a_belt_that_outrun_their_own_boxes_are_followed():
    frames = [[seen(12 * i + 60 * part, side=10) for part in range(5)] for i in range(30)]
    assert keys_of(frames) == [[0, 1, 2, 3, 4]] * 30


@pytest.mark.parametrize(("hidden", "last_key"), [(20, 0), (40, 1)])
def test_a_hidden_object_is_waited_for_a_second(hidden, last_key):
    frames = [[] if 20 <= i < 20 + hidden else [seen(4 * i)] for i in range(70)]
    assert keys_of(frames)[-1] == [last_key]


def test_an_object_that_stopped_while_hidden_is_found_where_it_was():
    frames = [[seen(4 * i)] for i in range(20)] + [[]] * 15 + [[seen(78)]]
    assert keys_of(frames)[-1] == [0]


def test_a_weak_detection_keeps_a_track_going_but_is_slow_to_start_one():
    tracker, confirmed = Tracker(), []
    for i in range(20):
        own = [seen(3 * i, score=0.9 if i < 5 else 0.2), seen(400, score=0.2)]
        step = tracker.update(i / RATE, as_objects(own))
        assert step.keys == [0, 1]
        confirmed += [(i, key) for key in step.confirmed]
    assert confirmed == [(2, 0), (10, 1)]


@pytest.mark.parametrize("speed", [4, 12, 20])
def test_a_long_car_is_one_object_while_it_enters_and_leaves_the_picture(speed):
    fronts = range(2 * speed, 600 - 2 * speed, speed)
    boxes = [[max(front - 200, 0), 0, min(front, 400), 60] for front in fronts]
    frames = [[seen(0) | {"box": box}] for box in boxes]
    assert keys_of(frames) == [[0]] * len(frames)


def test_a_track_does_not_pass_to_someone_far_behind_who_shows_as_it_leaves():
    near, far = {"box": [100, 0, 160, 200]}, {"box": [105, 20, 150, 150]}
    frames = [[seen(0) | box] for box in [near] * 10 + [far] * 3]
    assert keys_of(frames) == [[0]] * 10 + [[1]] * 3
