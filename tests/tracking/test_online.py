import gc
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from detcli.outputs.folder import OutputFolder
from detcli.results.frame import Frame
from detcli.tracking.counts import CountOptions, TrackCounter
from detcli.tracking.online import OnlineTracking
from detcli.tracking.regions import parse_regions
from tests.cli.test_commands import lines_of
from tests.inference.test_predict_job import rows_of
from tests.media.clips import played, write_clip
from tests.tracking.scenes import as_objects, seen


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


def test_predict_on_a_file_follows_an_object_that_is_hidden_at_the_line(cli, yolo_run, shapes):
    photo = Image.open(shapes / "val/val-0002.png").convert("RGB")
    photo.save("still.png")
    model = ("--model", yolo_run, "--set", "predict.max_detections=1")
    cli("predict", "still.png", *model, "--out", "still")
    x1, y1, x2, y2 = map(round, lines_of("still")[0]["detections"][0]["box"])
    shape, ground = photo.crop((x1 - 2, y1 - 2, x2 + 2, y2 + 2)), photo.resize((1, 1))
    frames, steps = [], np.linspace(0, photo.width - shape.width, 34).round().astype(int)
    for index, left in enumerate(steps.tolist()):
        frame = ground.resize(photo.size)
        if not 10 <= index < 24:  # It is hidden for 1.4 seconds.
            frame.paste(shape, (left, 20))
        frames.append(np.asarray(frame))
    write_clip("clip.mp4", frames, rate=10, options={"crf": "5"})
    line = ("--line", f"{photo.width / 2},0,{photo.width / 2},{photo.height}")
    cli("predict", "clip.mp4", *model, *line, "--out", "p")
    assert (len(rows_of("p/tracks.csv")), len(rows_of("p/crossings.csv"))) == (1, 1)

    cli("track", "p", *line, "--draw", "--out", "t")
    drawn, again = (np.array(played(f"{out}/videos/clip.mp4")[0], int) for out in "pt")
    assert np.array_equal(drawn, again)
    middle = slice(20 + shape.height // 2, 22 + shape.height // 2)
    assert np.abs(drawn[12, middle, steps[12] : steps[12] + 5] - frames[12][0, 0]).max() > 40


def test_an_endless_stream_is_counted_in_flat_memory(tmp_path):
    (folder := OutputFolder(tmp_path, "predict")).start()
    line, zone = parse_regions(["50,0,50,200"], ["20,0,60,0,60,200,20,200"])
    counter = TrackCounter(folder, CountOptions([line, zone]), is_live=True)
    tracking, held = OnlineTracking(counter, ["car"]), []
    pixels = np.zeros((480, 640, 3), np.uint8)
    for i in range(1200):  # A car drives through every 30 frames, and there is a blip in each.
        found = as_objects([seen(4 * (i % 30), side=20), seen(900, 900 * (i % 7))])
        tracking.update(Frame("camera", Path("camera"), pixels, i, i / 25), found)
        if i == 149:  # By now SciPy has been imported, which is very slow to trace.
            tracemalloc.start()
        if i in (299, 1199):
            gc.collect()  # This also empties Python's lists of spare objects.
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    counter.close()
    assert counter.totals == {(line, "right"): 40, (zone, "in"): 40}
    assert held[1] - held[0] < 7_500
