import gc
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from detcli.outputs.folder import OutputFolder
from detcli.results.frame import Frame
from detcli.tracking.counts import TrackCounter
from detcli.tracking.online import OnlineTracking
from detcli.tracking.zones import Regions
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


def test_an_endless_stream_is_counted_in_flat_memory(tmp_path):
    (folder := OutputFolder(tmp_path, "predict")).start()
    counter = TrackCounter(folder, Regions.parse(["50,0,50,200"], ["20,0,60,0,60,200,20,200"]))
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
    assert (counter.crossings, counter.entries) == ([{"left": 0, "right": 40}], [40])
    assert held[1] - held[0] < 7_500
