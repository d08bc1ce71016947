"""The loop of a `predict` job, which one odd input never ends."""

import io
import itertools
import os
import shutil
import sys
from pathlib import Path
from threading import Event

import cv2
import pytest
from PIL import Image

from detcli.inference.predict_frames import predict_frames
from detcli.results.frame import Frame
from detcli.results.sinks.interface import Sink
from tests.cli.test_commands import lines_of
from tests.inference.blobs import WhiteBlobs
from tests.inference.test_pipeline import photo, pipeline_of
from tests.inference.test_predict_job import write_video
from tests.outputs.test_overwrite_guard import MODEL, V1

PHOTO = V1 / "run/data/val/val-0001.png"
NOT_UTF8 = os.fsdecode(b"caf\xe9")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")


@pytest.fixture
def predict(cli):
    Path("in").mkdir()
    shutil.copy(PHOTO, "in/z.png")

    def run(*options, source="in", code=0):
        outcome = cli("predict", source, "--model", MODEL, "--out", "p", *options, code=code)
        assert str(Path("in/z.png")) in [line["image"] for line in lines_of("p")]
        return outcome

    return run


def test_an_image_too_wide_for_jpeg_is_drawn_as_png(predict):
    Image.new("RGB", (70_000, 8)).save("in/strip.png")
    predict("--crops", 16, "--dataset", "yolo")
    assert Image.open("p/images/strip.png").size == (70_000, 8)


@pytest.mark.parametrize("stem", ["a" * 250, "é" * 125])
def test_the_longest_names_keep_their_outputs_apart(predict, stem):
    for suffix in (".png", ".PNG"):
        shutil.copy(PHOTO, f"in/{stem}{suffix}")
    predict("--crops", 16, "--dataset", "labelme")
    assert len(list(Path("p/images").iterdir())) == 3
    assert len(list(Path("p/crops").glob("*/*"))) == 3 * len(lines_of("p")[0]["detections"]) > 0


@linux_only
def test_a_link_to_itself_is_named(predict):
    Path("in/loop.png").symlink_to("loop.png")
    assert "loop.png: is missing" in predict(code=1).err


def test_a_name_that_clashes_with_a_folder_fails_alone(predict):
    Path("in/a.jpg").mkdir()
    shutil.copy(PHOTO, "in/a.jpg/b.png")
    shutil.copy(PHOTO, "in/a.png")
    assert "b.png: its results are incomplete" in predict(code=1).err


@linux_only
@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "labelme", "cvat", "label-studio"])
def test_names_that_are_not_utf8_give_valid_outputs(cli, predict, shapes, format):
    shutil.copy(PHOTO, f"in/{NOT_UTF8}.png")
    write_video("clip.avi", shapes, 2)
    Path("clip.avi").rename(f"in/{NOT_UTF8}.avi")
    predict("--dataset", format, "--crops", 8)
    assert Path(lines_of("p")[0]["image"]).is_file()
    assert cv2.VideoCapture("p/videos/caf_.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 2
    assert cli("data", "check", "p/dataset", "--json").json["splits"]["all"]["images"] == 4


@linux_only
def test_odd_lines_on_stdin_fail_alone(predict, monkeypatch):
    shutil.copy(PHOTO, f"{NOT_UTF8}.png")
    listed = b"caf\xe9.png\n" + b"x" * 5000 + b".png\nnul\0.png\nin/z.png\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(listed)))
    assert "2 of the inputs failed" in predict(source="-", code=1).err
    assert len(lines_of("p")) == 2


def test_a_job_needs_no_files_and_no_end():
    stop, seen = Event(), []

    class Stopping(Sink):
        def add(self, frame, found):
            seen.append(int(found.boxes[0, 0]))
            if len(seen) == 5:
                stop.set()

    frames = (Frame("a camera", "camera", photo(i), number=i) for i in itertools.count())
    summary = predict_frames(pipeline_of(WhiteBlobs()), frames, [Stopping()], stop)
    assert 5 <= summary.frames <= 7
    assert seen == list(range(summary.frames))
