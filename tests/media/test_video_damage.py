"""A file with lost parts is named, and a sound one never is."""

import io
import struct
from functools import cache

import numpy as np
import pytest

from detcli.errors import FileError
from detcli.media.video import FrameRange, read_video
from tests.media.clips import B_FRAMES, grey, panning, write_clip

KINDS = {
    "avi": {"format": "avi", "codec": "mjpeg"},
    "h264-avi": {"format": "avi", "options": B_FRAMES},
    "webm": {"format": "webm", "codec": "libvpx", "options": {"deadline": "realtime", "g": "20"}},
    "mkv": {"format": "matroska", "options": B_FRAMES, "sound": 8},
    "flv": {"format": "flv", "codec": "flv"},
    "h264-flv": {"format": "flv", "options": B_FRAMES},
    "wmv": {"format": "asf", "codec": "wmv2"},
    "h264-asf": {"format": "asf", "options": B_FRAMES, "sound": 8},
    "mp4": {"format": "mp4", "options": B_FRAMES},
    "live-mkv": {"format": "matroska", "container_options": {"live": "1"}, "options": B_FRAMES},
    "ts": {"format": "mpegts", "options": B_FRAMES},
    "mpg": {"format": "mpeg", "codec": "mpeg2video"},
    "h264": {"format": "h264", "options": B_FRAMES},
    "mjpeg": {"format": "mjpeg", "codec": "mjpeg"},
}
STATE_THEIR_LENGTH = ["avi", "h264-avi", "webm", "mkv", "flv", "h264-flv", "wmv", "h264-asf"]


def encoded(pictures, **how):
    file = io.BytesIO()
    write_clip(file, pictures, **how)
    return file.getvalue()


@cache
def clip(kind):
    return encoded(panning(200), **KINDS[kind])


@pytest.fixture
def read(tmp_path):
    """Gives how many frames some bytes hold, and what is said to be wrong with them."""

    def run(content, **excerpt):
        (tmp_path / "clip").write_bytes(content)
        count = 0
        try:
            for _ in read_video(tmp_path / "clip", 10**6, FrameRange(**excerpt)):
                count += 1
        except FileError as error:
            return count, error.cause
        return count, ""

    return run


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "mp4"])
def test_a_second_half_of_zeros_gives_the_first_and_a_message(read, kind):
    whole = clip(kind)
    content = whole[: len(whole) // 2].ljust(len(whole), b"\0")
    count, fault = read(content)
    assert 60 < count < 140 and "damaged" in fault
    assert read(content, end=1) == (25, "")


@pytest.mark.parametrize("kind", KINDS)
def test_zeros_in_the_middle_are_named(read, kind):
    content = bytearray(clip(kind))
    third = len(content) // 3
    content[third : 2 * third] = bytes(third)
    count, fault = read(content)
    assert 30 < count < 170 and "damaged" in fault


@pytest.mark.parametrize("kind", STATE_THEIR_LENGTH)
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_second_half_that_is_missing_or_garbage_is_named(read, kind, is_cut):
    half = len(clip(kind)) // 2
    garbage = b"" if is_cut else np.random.default_rng(0).bytes(half + 1)
    count, fault = read(clip(kind)[:half] + garbage)
    assert 60 < count < 140 and "damaged" in fault


@pytest.mark.parametrize("kind", KINDS)
def test_a_whole_file_raises_no_alarm_even_if_it_is_padded(read, kind):
    assert read(clip(kind)) == (200, "")
    padding = 100_000 if kind in [*STATE_THEIR_LENGTH, "mp4"] else 2000
    assert read(clip(kind) + bytes(padding)) == (200, "")


@pytest.mark.parametrize("format", ["avi", "matroska", "asf", "mpegts", "mp4", "flv"])
def test_odd_but_sound_files_raise_no_alarm(read, format):
    black, sound = [grey(0)] * 30, 0 if format == "flv" else 5
    assert read(encoded(black[:8], format=format)) == (8, "")
    assert read(encoded(black, format=format, sound=sound)) == (30, "")
    assert read(encoded(black, format=format, ticks=range(900, 930))) == (30, "")
    assert read(encoded(black, format=format, ticks=[*range(20), *range(500, 510)])) == (30, "")


@pytest.mark.parametrize("how", [{"format": "avi"}, KINDS["live-mkv"] | {"options": {}}])
def test_black_frames_that_are_stored_as_zeros_raise_no_alarm(read, how):
    def store_grey(stream):
        stream.pix_fmt = "gray"

    assert read(encoded([grey(0)] * 30, codec="rawvideo", prepare=store_grey, **how)) == (30, "")


def test_a_wrong_header_alone_raises_no_alarm(read):
    assert read(clip("avi")[: clip("avi").rindex(b"idx1")]) == (200, "")
    eight_seconds, a_minute = struct.pack(">d", 8000), struct.pack(">d", 60_000)
    assert eight_seconds in clip("webm")
    assert read(clip("webm").replace(eight_seconds, a_minute)) == (200, "")
