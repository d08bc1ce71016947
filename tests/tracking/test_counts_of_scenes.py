"""Scenes whose counts are known. A whole video and a stream must both give them."""

from pathlib import Path

import numpy as np
import pytest

from detcli.errors import UsageError
from detcli.outputs.folder import OutputFolder
from detcli.results.frame import Frame
from detcli.tracking.counts import CountOptions, TrackCounter
from detcli.tracking.online import OnlineTracking
from detcli.tracking.regions import parse_regions
from tests.inference.test_predict_job import rows_of
from tests.tracking.scenes import as_objects, save, seen

MIDDLE = "320,0,320,480"
PIXELS = np.zeros((480, 640, 3), np.uint8)


def play(frames, regions, rate):
    (folder := OutputFolder(Path("t"), "predict")).start()
    counter = TrackCounter(folder, CountOptions(regions), is_live=True)
    tracking = OnlineTracking(counter, ["car", "van"])
    try:
        for i, own in enumerate(frames):
            tracking.update(Frame("camera", Path("camera"), PIXELS, i, i / rate), as_objects(own))
    finally:
        counter.close()


@pytest.fixture(params=["video", "stream"])
def count(request, cli):
    """Gives the number of tracks, and the directions of the crossings."""

    def count(frames, line=MIDDLE, rate=30, zones=()):
        if request.param == "video":
            options = [f"--zone={zone}" for zone in zones]
            cli("track", save(frames, rate=rate), "--line", line, *options, "--out", "t")
        else:
            play(frames, parse_regions([line], zones), rate)
        directions = sorted(row["direction"] for row in rows_of("t/crossings.csv"))
        return len(rows_of("t/tracks.csv")), directions

    return count


def flight(start, step, sides=(20, 20), delay=0, jitter=0.0, label="car"):
    """The frames of an object that moves evenly, cut off by the edge, until it is out of view."""
    random, frames = np.random.default_rng(delay), [[]] * delay
    for i in range(2000):
        centre = np.add(start, np.multiply(step, i))
        box = np.concatenate([centre - np.divide(sides, 2), centre + np.divide(sides, 2)])
        box = (box + random.normal(0, jitter, 4)).clip(0, [640, 480, 640, 480])
        if min(box[2:] - box[:2]) >= 8:
            frames.append([seen(0, label=label) | {"box": box.tolist()}])
        elif len(frames) > delay:
            break
    return frames


def together(*scenes):
    length = max(map(len, scenes))
    return [[each for s in scenes if i < len(s) for each in s[i]] for i in range(length)]


def blips(frame_count, per_frame, side=20):
    random = np.random.default_rng(1)
    places = random.uniform(side, (640 - side, 480 - side), (frame_count, per_frame, 2))
    return [[seen(x, y, side) for x, y in own] for own in places.tolist()]


@pytest.mark.parametrize(("rate", "step"), [(240, 15), (1000, 15), (10_000, 25), (240, 40)])
def test_an_object_that_passes_in_a_moment_of_high_speed_video_counts(count, rate, step):
    assert count(flight((30, 200), (step, 0), (60, 60), jitter=1), rate=rate) == (1, ["right"])


def test_high_speed_video_may_miss_an_object_now_and_then(count):
    frames = flight((250, 200), (2, 0), (60, 60))[:70]
    assert count([own if i % 7 < 6 else [] for i, own in enumerate(frames)], rate=240)[0] == 1


def test_a_flicker_in_high_speed_video_is_no_track(count):
    frames = [[seen(320 + 6 * (-1) ** i)] if 10 <= i < 20 else [] for i in range(60)]
    assert count(frames, rate=240) == (0, [])


@pytest.mark.parametrize("rate", [10, 30, 240])
@pytest.mark.parametrize("step", [(14, 0), (40, 0), (60, 25), (120, 0)])
def test_an_object_that_moves_several_widths_a_frame_counts(count, rate, step):
    assert count(flight((20, 100), step, jitter=1), rate=rate) == (1, ["right"])


def test_a_fast_objects_first_frames_count_too(count):
    assert count(flight((20, 100), (50, 0)), line="40,0,40,480") == (1, ["right"])


@pytest.mark.parametrize("missed", [2, 6])
def test_a_fast_object_may_be_missed_in_a_frame(count, missed):
    frames = flight((20, 100), (50, 0), jitter=1)
    assert count([[] if i == missed else own for i, own in enumerate(frames)]) == (1, ["right"])


def test_a_thrown_ball_is_followed_along_its_arc(count):
    frames = [[seen(20 + 40 * i, 100 + 3 * (i - 8) ** 2, side=20)] for i in range(16)]
    assert count(frames) == (1, ["right"])


def test_fast_objects_side_by_side_and_both_ways_each_count(count):
    rightwards = [flight((20, 40 + 35 * lane), (60, 0), delay=lane % 3) for lane in range(6)]
    leftwards = [flight((620, 270 + 35 * lane), (-45, 0), delay=lane) for lane in range(4)]
    assert count(together(*rightwards, *leftwards)) == (10, ["left"] * 4 + ["right"] * 6)


@pytest.mark.parametrize(("step", "spacing"), [(40, 60), (40, 120), (80, 130)])
def test_parts_on_a_fast_belt_do_not_seem_to_run_backwards(count, step, spacing):
    places = [[20 + step * i - spacing * part for part in range(8)] for i in range(40)]
    frames = [[seen(x, side=20) for x in own if 10 < x < 630] for own in places]
    assert count(frames) == (8, ["right"] * 8)


@pytest.mark.parametrize(("step", "spacing"), [(24, 120), (40, 100), (60, 150)])
def test_a_belt_that_is_full_from_the_first_frame_is_counted(count, step, spacing):
    places = [[600 + step * i - spacing * part for part in range(10)] for i in range(60)]
    frames = [[seen(x, side=20) for x in own if 10 < x < 630] for own in places]
    behind_the_line = sum(x < 320 for x in places[0])
    assert count(frames)[1] == ["right"] * behind_the_line


@pytest.mark.parametrize(("per_frame", "side", "rate"), [(1, 20, 30), (8, 20, 30), (3, 40, 240)])
def test_scattered_false_detections_make_no_track(count, per_frame, side, rate):
    assert count(blips(100, per_frame, side), rate=rate) == (0, [])


def test_a_fast_object_is_found_among_false_detections(count):
    assert count(together(blips(60, 4), flight((20, 200), (45, 0), delay=20))) == (1, ["right"])


def test_a_row_of_flickering_objects_is_not_one_that_races_along_it(count):
    is_seen = np.random.default_rng(0).random((100, 10)) < 0.15
    frames = [[seen(50 + 60 * k, side=20) for k in np.flatnonzero(own).tolist()] for own in is_seen]
    assert count(frames)[1] == []


@pytest.mark.parametrize("step", [8, 65])
@pytest.mark.parametrize("start", [0, 5])
def test_one_object_with_boxes_of_two_classes_counts_once_as_the_surer(count, step, start):
    def boxes(i):
        van = seen(30 + step * i + 2, side=32, label="van", score=0.85 if i == 0 else 0.6)
        return [van, seen(30 + step * i, side=30, score=0.8)][i < start :]

    assert count([boxes(i) for i in range(600 // step)]) == (1, ["right"])
    assert rows_of("t/tracks.csv")[0]["class"] == "car"


def test_two_objects_of_two_classes_that_pass_or_ride_together_count_twice(count):
    car = flight((120, 100), (8, 0), (60, 60))
    van = flight((520, 100), (-8, 0), (60, 60), label="van")
    rider = flight((120, 125), (8, 0), (60, 60), label="van")
    assert count(together(car, van, rider)) == (3, ["left", "right", "right"])


@pytest.mark.parametrize("speed", [4, 10, 30])
@pytest.mark.parametrize(
    ("start", "way", "line", "directions"),
    [
        ((300, -50), (0, 1), "0,470,640,470", ["down"]),
        ((300, -50), (0, 1), "0,10,640,10", ["down"]),
        ((300, 530), (0, -1), "0,20,640,20", ["up"]),
        ((-50, 200), (1, 0), "625,0,625,480", ["right"]),
        ((690, 200), (-1, 0), "15,0,15,480", ["left"]),
        ((690, 200), (-1, 0), "625,0,625,480", ["left"]),
    ],
)
def test_a_line_at_the_edge_counts_what_enters_or_leaves(
    count, speed, start, way, line, directions
):
    sides = (100, 40) if way[0] else (40, 100)
    frames = flight(start, np.multiply(way, speed), sides, jitter=1)
    assert count(frames, line) == (1, directions)


def test_a_crossing_at_the_edge_is_timed_by_the_whole_objects_centre(count):
    count(flight((300, 255), (0, 10), (120, 100)), "0,460,640,460")
    assert [row["frame"] for row in rows_of("t/crossings.csv")] == ["21"]  # at y = 465


def test_an_object_that_only_dips_over_the_edge_has_not_crossed(count):
    there = flight((300, 255), (0, 10), (120, 100))[:20]  # to y = 445
    assert count(there + there[-1:] * 40 + there[::-1], "0,460,640,460") == (1, [])


def test_an_object_that_is_mostly_out_of_view_crosses_a_line_that_ends_at_the_edge(count):
    down = flight((200, 300), (0, 5), (60, 100))[:41]  # to y = 500
    along = flight((200, 500), (5, 0), (60, 100))[:50]
    assert count(down + along) == (1, ["right"])


def test_a_zone_along_the_edge_is_entered_and_one_of_the_whole_frame_is_not_left(count):
    zones = ["0,472,640,472,640,480,0,480", "0,0,640,0,640,480,0,480"]
    frames = flight((300, 255), (0, 10), (120, 100))
    count(frames, zones=zones)
    assert [row["last_frame"] for row in rows_of("t/zones.csv")] == [str(len(frames) - 1)] * 2


def test_a_stream_is_refused_at_its_first_frame_if_a_line_misses_it(cli):
    with pytest.raises(UsageError, match="misses the 640x480 frame of camera"):
        play([[]], parse_regions(["960,0,960,1080"]), 30)
