"""The tables of a traffic study, from scenes whose counts are known."""

import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.inference.test_predict_job import rows_of
from tests.tracking.scenes import save, seen, walk

WEST, EAST, SOUTH = "west=100,0,100,200", "east=500,0,500,200", "south=200,300,400,300"


def cells(file, *columns):
    return [tuple(row[column] for column in columns) for row in rows_of(f"t/{file}.csv")]


def test_intervals_count_by_time_and_direction_and_mark_a_short_last_one(cli):
    # They pass x = 100 at 0.8 seconds rightwards, and at 4.8 and 6.4 seconds leftwards.
    rightwards, leftwards = walk((22, 100), (178, 100)), walk((178, 100), (22, 100))
    frames = [*rightwards, *[[]] * 60, *leftwards, *leftwards]
    cli("track", save(frames), "--line", WEST, "--interval", 3, "--out", "t")
    assert cells("intervals", "start", "end", "line", "direction", "class", "count", "partial") == [
        ("0.0", "3.0", "west", "left", "car", "0", "false"),
        ("0.0", "3.0", "west", "right", "car", "1", "false"),
        ("3.0", "6.0", "west", "left", "car", "1", "false"),
        ("3.0", "6.0", "west", "right", "car", "0", "false"),
        ("6.0", "7.2", "west", "left", "car", "1", "true"),
        ("6.0", "7.2", "west", "right", "car", "0", "true"),
    ]


def test_intervals_count_entries_to_a_zone_and_else_new_tracks(cli):
    file = save([*[[]] * 30, *walk((22, 100), (178, 100))])
    cli("track", file, "--zone", "bay=150,0,300,0,300,200,150,200", "--interval", 1, "--out", "t")
    assert cells("intervals", "zone", "count") == [("bay", "0"), ("bay", "0"), ("bay", "1")]
    cli("track", file, "--interval", 1, "--out", "t", "--force")
    assert cells("intervals", "count") == [("0",), ("1",), ("0",)]


def test_turns_count_the_tracks_from_each_line_to_each_other(cli):
    straight, turning = walk((40, 100), (600, 100)), walk((600, 100), (300, 100), (300, 400))
    frames = [*straight, *[[]] * 60, *turning, *[[]] * 60, *straight]
    lines = [f"--line={line}" for line in (WEST, EAST, SOUTH)]
    assert "west to east" in cli("track", save(frames), *lines, "--out", "t").out
    turns = cells("turns", "from", "to", "count")
    assert len(turns) == 6
    assert [turn for turn in turns if turn[2] != "0"] == [
        ("west", "east", "2"),
        ("east", "south", "1"),
    ]


def test_a_name_stays_text_and_belongs_to_one_line(cli):
    file = save(walk((22, 100), (178, 100)))
    cli("track", file, "--line", "=1+1,é=100,0,100,200", "--out", "t")
    assert cells("crossings", "line") == [("'=1+1,é",)]
    assert "called 'west'" in cli("track", file, "--line", WEST, "--line", WEST, code=2).err


@pytest.mark.parametrize(
    ("stops", "pixels"),
    [([(40, 100), (440, 400)], 500), ([(40, 100), (440, 100), (440, 400)], 700)],
)
def test_distance_and_speed_are_in_real_units(cli, stops, pixels):
    cli("track", save(walk(*stops)), "--pixel-size", "0.02m", "--out", "t")
    [(distance, speed)] = cells("tracks", "distance_m", "speed_m_per_s")
    assert float(distance) == pytest.approx(0.02 * pixels, rel=0.02)
    assert float(speed) == pytest.approx(0.02 * 4 * 25, rel=0.02)


def test_a_parked_cars_jitter_is_no_distance(cli):
    places = np.random.default_rng(0).normal(100, 2, (500, 2)).tolist()
    assert sum(map(math.dist, places, places[1:])) > 1000
    cli("track", save([[seen(*place)] for place in places]), "--pixel-size", "1m", "--out", "t")
    assert cells("tracks", "distance_m") == [("0.0",)]


def test_the_grid_shows_the_lines_and_its_path_is_printed(cli):
    printed = cli("track", save([[seen(50)]] * 9), "--line", "333,0,333,480", "--out", "t")
    assert str(Path("t/grid.png")) in printed.err
    grid = np.asarray(Image.open("t/grid.png"))
    assert grid.shape == (480, 640, 3) and grid[420, 333].tolist() == [255, 230, 0]
    assert {0, 255} == set(grid[60:, 200, 2].tolist())
