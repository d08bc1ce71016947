import numpy as np

from detcli.tracking.offline import track_whole_video
from tests.tracking.scenes import RATE, as_objects, seen


def whole(frames):
    return track_whole_video(np.arange(len(frames)) / RATE, list(map(as_objects, frames)))


def test_a_wavering_class_is_one_track_of_the_likelier_class():
    frames = [[seen(2 * i, label="van" if i % 3 == 0 else "car")] for i in range(30)]
    assert [(track.label, len(track.frames)) for track in whole(frames)] == [(0, 30)]


def test_offline_tracking_drops_blips_joins_pieces_and_fills_the_gap():
    frames = [[] if 30 <= i < 70 else [seen(4 * i)] for i in range(100)]
    for i in (10, 11, 12):
        frames[i].append(seen(500, 300))
    (track,) = whole(frames)
    assert (track.rows == -1).nonzero()[0].tolist() == list(range(30, 70))
    np.testing.assert_allclose(track.boxes, [seen(4 * i)["box"] for i in range(100)])


def test_one_that_leaves_is_not_joined_to_one_that_comes_back_the_other_way():
    frames = (
        [[seen(8 * i)] for i in range(30)] + [[]] * 30 + [[seen(232 - 8 * i)] for i in range(30)]
    )
    assert [len(track.frames) for track in whole(frames)] == [30, 30]
