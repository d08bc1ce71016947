import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.test_commands import lines_of
from tests.inference.test_predict_job import rows_of
from tests.media.clips import grey, write_clip
from tests.tracking.scenes import lines_for, save, seen, walk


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


def test_a_last_line_that_a_killed_job_cut_is_left_out(cli):
    Path("found.jsonl").write_text("".join(lines_for(walk((0, 100), (76, 100))))[:-40])
    printed = cli("track", "found.jsonl")
    assert "Tracked 1 objects in 19 frames" in printed.out and "cut short" in printed.err


def test_drawing_needs_the_video_that_was_predicted(cli):
    file = save(walk((0, 100), (76, 100)))
    assert "clip.mp4: is not there to draw on" in cli("track", file, "--draw", code=2).err
    write_clip("clip.mp4", [grey(0)] * 20)
    assert "of another video" in cli("track", file, "--draw", code=1).err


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
        ("{\n", [], "line 1"),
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
