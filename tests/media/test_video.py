import os
import signal
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from detcli.media.video import FrameRange, Playback, read_video
from detcli.media.video_writer import VideoWriter
from tests.cli.test_commands import lines_of
from tests.cli.test_endings import detcli, wait_for, write_noise_video
from tests.inference.test_predict_job import rows_of
from tests.media.clips import B_FRAMES, grey, panning, played, write_clip
from tests.outputs.test_overwrite_guard import V1

MODEL = V1 / "yolov2.safetensors"
RAMP = [grey(20 + 4 * i) for i in range(50)]
NOISE = list(np.random.default_rng(0).integers(0, 256, (40, 64, 96, 3), np.uint8))


@pytest.fixture
def predict(cli):
    Path("in").mkdir()

    def run(*options, code=0):
        return cli("predict", "in", "--model", MODEL, "--out", "p", *options, code=code)

    return run


def frames_in(file, **excerpt):
    return list(read_video(Path(file), 10**6, FrameRange(**excerpt)))


def test_each_frame_keeps_its_own_time_and_the_drawn_video_its_length(predict):
    ticks = [*range(15), *range(18, 75, 4)]
    write_clip("in/vfr.mkv", RAMP[:30], 30, ticks=ticks)
    assert "in 30 frames" in predict().out
    _, times, length = played("p/videos/vfr.mp4")
    wanted = pytest.approx([tick / 30 for tick in ticks], abs=0.001)
    assert times == wanted and [line["time"] for line in lines_of("p")] == wanted
    assert [float(row["time"]) for row in rows_of("p/images.csv")] == wanted
    assert length == pytest.approx(2.5, abs=0.002)


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("long-sound.mkv", {"sound": 9}),
        ("camera.ts", {"ticks": range(900, 950)}),
        ("interlaced.mts", {"format": "mpegts", "options": {"flags": "+ildct+ilme"}}),
        ("slow-motion.mp4", {"rate": Fraction(119947, 1000)}),
        ("time-lapse.mov", {"rate": Fraction(1, 5)}),
        ("bare.h264", {}),
        ("old.avi", {"codec": "mpeg4", "options": {"bf": "2"}}),
        ("streamed.mkv", {"container_options": {"live": "1"}}),
        ("web.webm", {"codec": "libvpx"}),
    ],
)
def test_a_whole_video_gives_all_its_frames_in_order(predict, name, how):
    write_clip(f"in/{name}", RAMP, **how)
    predict("--score", 1)
    rate = how.get("rate", 25)
    assert [line["frame"] for line in lines_of("p")] == list(range(50))
    assert [line["time"] for line in lines_of("p")] == pytest.approx(
        [float(i / rate) for i in range(50)], abs=0.001
    )
    pictures, _, length = played(f"p/videos/{Path(name).stem}.mp4")
    assert [p.mean() for p in pictures] == pytest.approx([p.mean() for p in RAMP], abs=4)
    assert length == pytest.approx(float(50 / rate), rel=0.01)


@pytest.mark.parametrize("name", ["a.avi", "a.asf"])
@pytest.mark.parametrize("ticks", [range(60), range(0, 180, 3), [*range(30), *range(33, 93, 2)]])
def test_b_frames_have_the_times_that_they_have_in_mp4(tmp_path, name, ticks):
    write_clip(tmp_path / name, panning(60), ticks=ticks, options=B_FRAMES)
    times = [frame.seconds for frame in frames_in(tmp_path / name)]
    assert times == pytest.approx([tick / 25 for tick in ticks])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_a_video_is_turned_and_then_mirrored_as_it_is_marked(tmp_path, name, degrees, is_mirrored):
    picture = grey(0)
    picture[:32, :32] = 255

    def mark(stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)

    write_clip(tmp_path / name, [picture] * 2, prepare=mark)
    turned = np.rot90(picture, degrees // 90).astype(int)
    shown = np.fliplr(turned) if is_mirrored else turned
    assert np.abs(frames_in(tmp_path / name)[0].pixels - shown).mean() < 2


def test_colours_that_cannot_be_converted_fail_only_their_file(predict):
    write_clip("in/a.mp4", RAMP, options={"x264-params": "colormatrix=YCgCo"})
    write_clip("in/b.mp4", RAMP[:5])
    assert "a.mp4: has colours that cannot be converted" in predict(code=1).err
    assert [Path(line["image"]).name for line in lines_of("p")] == ["b.mp4"] * 5


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_phones_video_is_turned_upright(tmp_path, degrees):
    picture = grey(0)
    picture[:32, :32] = 255
    file = tmp_path / "phone.mp4"
    write_clip(file, [picture] * 2, prepare=lambda stream: stream.set_display_rotation(degrees))
    upright = frames_in(file)[0].pixels
    assert np.abs(upright - np.rot90(picture, degrees // 90).astype(int)).mean() < 2
    oracle = cv2.VideoCapture(str(file))
    oracle.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    assert np.abs(upright - oracle.read()[1].astype(int)).mean() < 2


def test_joined_recordings_whose_clock_starts_again_go_on_in_time(tmp_path):
    file = tmp_path / "a.ts"
    write_clip(file, RAMP[:10])
    file.write_bytes(2 * file.read_bytes())
    assert [frame.seconds for frame in frames_in(file)] == [i / 25 for i in range(20)]


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("a.avi", {"codec": "mjpeg"}),
        ("a.mkv", {}),
        ("a.webm", {"codec": "libvpx"}),
        ("a.mp4", {"container_options": {"movflags": "faststart"}}),
    ],
)
def test_a_cut_video_gives_what_it_has_and_is_named(predict, name, how):
    file = Path("in", name)
    write_clip(file, NOISE, **how)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    assert f"{name}: is cut short" in predict(code=1).err
    assert 5 < len(lines_of("p")) == len(played("p/videos/a.mp4")[0]) < 40


def test_frames_are_chosen_by_time_and_keep_their_numbers(predict):
    write_clip("in/a.mp4", RAMP)
    predict("--every", 4, "--start", 0.4, "--end", 1, "--score", 1)
    assert [(line["frame"], line["time"]) for line in lines_of("p")] == [
        (i, i / 25) for i in (10, 14, 18, 22)
    ]
    pictures, _, length = played("p/videos/a.mp4")
    assert [p.mean() for p in pictures] == pytest.approx([60, 76, 92, 108], abs=3)
    assert length == pytest.approx(0.6)
    assert "read to 2.00 seconds" in predict("--start", 3, "--force", code=1).err
    assert "later than" in predict("--start", 3, "--end", 3, code=2).err


def test_what_is_written_is_h264_of_the_same_colours_at_any_size(tmp_path):
    picture = np.tile(np.uint8([220, 30, 90]), (33, 47, 1))
    file = tmp_path / "a.mp4"
    writer = VideoWriter(file, (33, 47), Playback(1, Fraction(1), Fraction(2)))
    writer.write(picture, 7, 1)
    writer.write(picture[:20], 8, 1)
    writer.close()
    with av.open(file) as container:
        stream = container.streams.video[0]
        assert (stream.codec.name, stream.pix_fmt) == ("h264", "yuv420p")
        assert (stream.width, stream.height, stream.sample_aspect_ratio) == (48, 34, 2)
    assert [np.abs(p - np.array([220, 30, 90])).max() <= 3 for p in played(file)[0]] == [True] * 2


def test_even_a_kill_leaves_a_video_that_plays(cli):
    write_noise_video("clip.avi", 3000)
    video = Path("p/videos/clip.mp4")
    with detcli(f"predict clip.avi --model {MODEL} --out p") as process:
        wait_for(process, lambda: video.exists() and video.stat().st_size > 300_000)
        os.kill(process.pid, signal.SIGKILL)
    with av.open(video) as container:
        assert next(container.decode(video=0)).width == 64
