import gc
import json
import subprocess
import sys
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detcli.outputs.folder import OutputFolder
from detcli.results.sinks.writers import Frame
from detcli.tracking.counts import Tally
from detcli.tracking.online import Tracking
from detcli.tracking.zones import Line, Zone
from tests.cli.test_commands import lines_of
from tests.inference.test_predict import rows_of
from tests.media.clips import played, write_clip
from tests.tracking.scenes import as_objects, lines_for, save, seen

GATE = "300,0,300,200"


def walk(*stops, speed=4):
    """One object's frames, along straight stretches between points."""
    points = [np.array(stops[0], float)]
    for stop in stops[1:]:
        steps = round(np.linalg.norm(stop - points[-1]) / speed)
        points += list(np.linspace(points[-1], stop, steps + 1)[1:])
    return [[seen(*point.tolist())] for point in points]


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


def test_the_file_gains_tracks_and_filled_gaps_and_can_be_tracked_again(cli):
    frames = [[] if i in (9, 10) else [seen(4 * i, label="=car")] for i in range(20)]
    frames[3].append(seen(500))
    photo = json.dumps({"image": "a.jpg", "width": 9, "height": 9, "detections": [seen(5)]})
    Path("found.jsonl").write_text(
        "".join([*lines_for(frames), *lines_for(frames, "b.mp4"), photo])
    )
    assert "Tracked 2 objects in 40 frames" in cli("track", "found.jsonl", "--out", "t").out
    tracks = [[entry["track"] for entry in line["detections"]] for line in lines_of("t")]
    assert (tracks[:4], tracks[-2:]) == ([[1], [1], [1], [1, None]], [[2], [None]])
    assert lines_of("t")[9]["detections"] == [seen(36, label="=car") | {"filled": True, "track": 1}]
    assert list(rows_of("t/tracks.csv")[1].values()) == (
        ["b.mp4", "2", "'=car", "0", "19", "0.0", "0.76", "0.76", "18", "0.9"]
    )
    cli("track", "t", "--out", "again")
    assert lines_of("again") == lines_of("t")
    assert "holds inputs" in cli("track", "t", "--out", "t", "--force", code=2).err


def test_a_video_with_no_detections_has_no_tracks(cli):
    assert "Tracked 0 objects in 3 frames" in cli("track", save([[], [], []])).out


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ('{"image": "a.jpg", "detections": []}', [], "no frames of a video"),
        ('{"image": "a", "frame": 0, "time": 0}', [], "detections"),
        ('[{"image_id": 1}]', [], "found.jsonl"),
        ("".join(2 * lines_for([[]])), [], "two lines for one time"),
        (lines_for([[seen(float("nan"))]])[0], [], "finite"),
        ("{", [], "line 1"),
        ("", ["--line", "1,2,3"], "two points"),
        ("", ["--line", "1,2,1,2"], "two points"),
        ("", ["--line", "1,2,3,nan"], "two points"),
        ("", ["--zone", "0,0,5,5,9,9"], "three or more"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, content, options, cause):
    Path("found.jsonl").write_text(content)
    assert cause in cli("track", "found.jsonl", *options, code=2).err
    assert not Path("runs").exists()


def test_saved_detections_are_tracked_without_pytorch(cli):
    program = "import sys; from detcli.cli.main import run; "
    program += "sys.exit(run(['track', 'found.jsonl']) or 'torch' in sys.modules)"
    save(walk((0, 100), (99, 100)))
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_predict_counts_the_shapes_that_slide_through_a_clip(cli, yolo_run, shapes):
    photo = Image.open(shapes / "val/val-0002.png").convert("RGB")
    photo.save("still.png")
    moved = [photo.transform(photo.size, 0, (1, 0, -i / 3, 0, 1, 0)) for i in range(18)]
    write_clip("clip.mp4", list(map(np.asarray, moved)), options={"crf": "5"})
    model = ("--model", yolo_run, "--set", "predict.max_detections=1")
    assert "for videos" in cli("predict", "still.png", *model, "--track", code=2).err
    zone = ("--zone", "-9,-9,999,-9,999,999,-9,999")
    printed = cli("predict", "clip.mp4", "still.png", *model, *zone, "--out", "p").out
    tracks = Counter(entry["track"] for line in lines_of("p")[:-1] for entry in line["detections"])
    assert tracks.most_common(1)[0][1] >= 9
    assert lines_of("p")[-1]["detections"][0]["track"] is None
    count = len(tracks.keys() - {None})
    assert f"Tracked {count} objects in 1 images and 18 frames" in printed
    assert len(rows_of("p/tracks.csv")) == len(rows_of("p/zones.csv")) == count
    assert {row["track"] for row in rows_of("p/objects.csv")} == {
        "",
        *map(str, range(1, count + 1)),
    }
    assert len(played("p/videos/clip.mp4")[0]) == 18


def test_an_endless_stream_is_counted_in_flat_memory(tmp_path):
    (folder := OutputFolder(tmp_path, "predict")).start()
    tally = Tally(folder, [Line.parse("50,0,50,200")], [Zone.parse("20,0,60,0,60,200,20,200")])
    tracking, held = Tracking(tally, ["car"]), []
    tracemalloc.start()
    for i in range(3000):  # A car drives through every 30 frames, and there is a blip in each.
        found = as_objects([seen(4 * (i % 30), side=20), seen(900, 900 * (i % 7))])
        tracking.add(Frame("camera", Path("camera"), None, i, i / 25), found)
        if i in (599, 2999):
            gc.collect()  # This also empties Python's lists of spare objects.
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    tally.close()
    assert (tally.crossings, tally.entries) == ([{"left": 0, "right": 100}], [100])
    assert held[1] - held[0] < 20_000
