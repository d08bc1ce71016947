"""Lines and zones, through `detcli track`."""

from pathlib import Path

import numpy as np
import pytest

from detcli.tracking.regions import parse_regions
from tests.inference.test_predict_job import rows_of
from tests.tracking.scenes import save, seen, walk

GATE = "300,0,300,200"


@pytest.fixture
def crossings(cli):
    def count(frames, line=GATE):
        cli("track", save(frames), "--line", line, "--out", "t", "--force")
        return [(row["direction"], int(row["frame"])) for row in rows_of("t/crossings.csv")]

    return count


@pytest.mark.parametrize("line", [GATE, "300,200,300,0", "300,-5000,300,5000"])
def test_a_crossing_has_its_direction_and_the_frame_in_which_the_centre_passed(crossings, line):
    there_and_back = walk((202, 100), (402, 100), (202, 100))
    assert crossings(there_and_back, line) == [("right", 25), ("left", 76)]


def test_a_level_line_counts_up_and_down(crossings):
    assert crossings(walk((100, 2), (100, 202)), "0,90,200,110") == [("down", 25)]


def test_going_past_the_end_of_a_line_is_no_crossing(crossings):
    assert crossings(walk((200, 260), (400, 260))) == []
    around = walk((202, 260), (402, 260), (402, 100), (202, 100))
    assert crossings(around) == [("left", 116)]


def test_hovering_on_a_line_counts_once_or_not_at_all(crossings):
    hover = [[seen(300 + 12 * np.sin(i / 3))] for i in range(200)]
    arrive = walk((200, 100), (300, 100))
    assert [way for way, _ in crossings(arrive + hover + walk((300, 100), (400, 100)))] == ["right"]
    assert crossings(arrive + hover + arrive[::-1]) == []
    assert crossings([[seen(300 + 2 * (-1) ** i)] for i in range(100)]) == []


def test_a_track_that_ends_just_past_the_line_has_crossed_it(crossings):
    assert crossings(walk((202, 100), (310, 100))) == [("right", 25)]


def test_a_zone_gives_each_stay_and_its_length(cli):
    frames = walk((2, 100), (402, 100), (150, 100))
    zone = "100,-50,300,-50,300,9000,100,9000"
    assert "Zone 1: 2 entries, 3.5 seconds" in cli("track", save(frames), "--zone", zone).out
    stays = [
        (row["start"], row["end"], row["seconds"]) for row in rows_of("runs/track-1/zones.csv")
    ]
    assert stays == [("1.0", "3.0", "2.0"), ("5.04", "6.52", "1.48")]


def test_jitter_at_a_zones_edge_is_one_stay(cli):
    frames = [[seen(300 + 4 * (-1) ** i)] for i in range(50)]
    cli("track", save(frames), "--zone", "0,0,300,0,300,200,0,200", "--out", "t")
    assert len(rows_of("t/zones.csv")) == 1


@pytest.mark.parametrize(
    ("option", "points"),
    [
        ("--line", "960,0,960,1080"),
        ("--line", "0,-5,640,-5"),
        ("--line", "600,-100,800,100"),  # past a corner
        ("--line", "640,100,900,100"),  # It only starts at the edge.
        ("--zone", "640,0,900,0,900,480,640,480"),
        ("--zone", "-50,-50,900,-50,900,900,700,900,700,-9,-50,-9"),  # around two sides
    ],
)
def test_a_line_or_zone_that_misses_the_frame_is_refused(cli, option, points):
    printed = cli("track", save(walk((0, 100), (40, 100))), f"{option}={points}", code=2).err
    assert "1 misses the 640x480 frame of clip.mp4" in printed
    assert not Path("runs").exists()


def test_lines_and_zones_may_reach_past_the_frame_or_lie_along_its_edge():
    lines = ["-900,-900,900,900", "0,480,640,480"]
    zones = ["-9,-9,999,-9,999,999,-9,999", "0,0,640,0,640,480,0,480", "600,-50,900,0,600,50"]
    assert all(region.shape.meets((480, 640)) for region in parse_regions(lines, zones))
