"""`--start` gives the frames that decoding from the beginning gives."""

from threading import Event

import numpy as np
import pytest

from detcli.media.video import FrameRange, VideoDecoder, read_video
from detcli.media.video_seek import FrameSkipper
from tests.media.clips import B_FRAMES, panning, write_clip
from tests.media.test_video import frames_in

OPEN_GROUPS = {"x264-params": f"{B_FRAMES['x264-params']}:open-gop=1"}
HEVC = {"x265-params": "keyint=20:log-level=none:pools=none", "preset": "ultrafast"}
UNEVEN = np.cumsum(np.random.default_rng(0).integers(1, 4, 300)).tolist()


@pytest.fixture
def decoded(monkeypatch):
    """The frames that the decoder has given."""
    frames, catch_up = [], FrameSkipper.catch_up

    def spy(self, frame):
        frames.append(frame.pts)
        catch_up(self, frame)

    monkeypatch.setattr(FrameSkipper, "catch_up", spy)
    return frames


def check_the_last_frames(file, decoded):
    """Compare them with and without a start, and return how many frames the start decoded."""
    whole = frames_in(file)
    for count in (150, 47, 10):
        decoded.clear()
        excerpt = frames_in(file, start=whole[-count].seconds)
        assert [frame[1:3] for frame in excerpt] == [frame[1:3] for frame in whole[-count:]]
        assert np.array_equal([f.pixels for f in excerpt], [f.pixels for f in whole[-count:]])
    return len(decoded)


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("a.mp4", {"options": B_FRAMES}),
        ("uneven.mkv", {"options": B_FRAMES, "ticks": UNEVEN, "sound": 5}),
        ("uneven.avi", {"options": B_FRAMES, "ticks": UNEVEN}),
        ("trimmed.mp4", {"options": B_FRAMES, "ticks": range(-7, 293)}),
        ("open.ts", {"options": OPEN_GROUPS, "ticks": range(900, 1200)}),
        ("open.asf", {"options": OPEN_GROUPS}),
        ("refresh.mkv", {"options": {"x264-params": "intra-refresh=1:keyint=20"}}),
        ("hevc.mp4", {"codec": "libx265", "options": HEVC}),
        ("a.webm", {"codec": "libvpx", "options": {"deadline": "realtime", "g": "20"}}),
        ("a.mpg", {"codec": "mpeg2video", "options": {"bf": "2"}}),
        ("a.avi", {"codec": "mpeg4", "options": {"bf": "2"}}),
        ("jpegs.avi", {"codec": "mjpeg"}),
    ],
)
def test_early_frames_are_counted_but_not_decoded(tmp_path, decoded, name, how):
    write_clip(tmp_path / name, panning(300), **how)
    assert check_the_last_frames(tmp_path / name, decoded) < 130


def test_a_broadcast_may_start_anywhere_and_start_its_clock_again(tmp_path, decoded):
    file = tmp_path / "a.ts"
    write_clip(file, panning(300), options=B_FRAMES)
    file.write_bytes(file.read_bytes()[188 * 25 :] + file.read_bytes())
    assert check_the_last_frames(file, decoded) < 300


@pytest.mark.parametrize(
    ("name", "options"),
    [("bare.h264", B_FRAMES), ("one-key-frame.mp4", {"x264-params": "keyint=999:scenecut=0"})],
)
def test_a_video_that_cannot_be_skipped_in_is_decoded(tmp_path, decoded, name, options):
    write_clip(tmp_path / name, panning(200), options=options)
    assert check_the_last_frames(tmp_path / name, decoded) == 200


@pytest.mark.parametrize("name", ["a.mp4", "bare.h264"])
def test_a_request_to_stop_is_heard_before_the_start(tmp_path, monkeypatch, name):
    write_clip(tmp_path / name, panning(200), options=B_FRAMES)
    stop, read, all_packets = Event(), [], VideoDecoder._all_packets

    def stop_midway(self):
        for packet in all_packets(self):
            read.append(packet)
            if len(read) == 100:
                stop.set()
            yield packet

    monkeypatch.setattr(VideoDecoder, "_all_packets", stop_midway)
    assert list(read_video(tmp_path / name, 10**6, FrameRange(start=7), stop)) == []
    assert len(read) == 100
