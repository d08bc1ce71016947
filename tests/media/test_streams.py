"""Streams that the tests serve themselves."""

import errno
import signal
import threading
import time
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, islice, pairwise
from pathlib import Path

import av
import pytest

from detcli.media import streams
from detcli.media.images import encode_image
from detcli.media.video import FrameRange
from tests.cli.test_commands import lines_of
from tests.cli.test_endings import detcli, wait_for
from tests.media.clips import grey, played, write_clip
from tests.media.test_video import MODEL, RAMP

PASSWORD = "s3cret"


class Camera(BaseHTTPRequestHandler):
    """Sends JPEGs as an IP camera does. Each connection has its own grey."""

    def do_GET(self):
        wanted = "Basic " + b64encode(f"me:{PASSWORD}".encode()).decode()
        is_allowed = self.headers["Authorization"] == wanted
        self.send_response(200 if is_allowed else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="camera"')
        with suppress(ConnectionError):
            if not is_allowed:
                self.end_headers()
            else:
                self.send_frames()

    def send_frames(self):
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        jpeg = encode_image(grey(min(50 * next(self.server.connections), 250)), ".jpg")
        heading = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
        for _ in islice(count(), self.server.frames_per_connection):
            self.server.sent.append(time.monotonic())
            self.wfile.write(heading.encode() + jpeg + b"\r\n")
            time.sleep(self.server.pause)
        time.sleep(self.server.silence)

    def log_message(self, *_):
        pass


@pytest.fixture
def camera(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        server.connections, server.frames_per_connection, server.silence = count(1), None, 0
        server.pause, server.sent = 0.04, []
        server.shown = f"http://127.0.0.1:{server.server_port}"
        server.url = server.shown.replace("//", f"//me:{PASSWORD}@") + "/video"
        server.block_on_close = False
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def frames_from(camera, **excerpt):
    return streams.read_live(camera.url, 10**6, FrameRange(**excerpt), threading.Event())


def everything_written():
    return b"".join(bytes(f) + f.read_bytes() for f in Path().rglob("*") if f.is_file())


@pytest.mark.parametrize("silence", [0, 30])
def test_a_stream_that_closes_or_falls_silent_is_opened_again(camera, monkeypatch, caplog, silence):
    monkeypatch.setattr(streams, "SECONDS_OF_SILENCE", 1.0)
    camera.frames_per_connection, camera.silence, frames = 20, silence, []
    for frame in frames_from(camera):
        frames.append(frame)
        if frame.pixels.mean() > 90:
            break
    assert frames[0].pixels.mean() == pytest.approx(50, abs=2)
    assert all(a.number < b.number and a.seconds < b.seconds for a, b in pairwise(frames))
    assert f"Lost {camera.shown}" in caplog.text and PASSWORD not in caplog.text


def test_a_slow_reader_gets_the_newest_frame(camera):
    numbers = []
    for frame in islice(frames_from(camera), 3):
        numbers.append(frame.number)
        time.sleep(0.6)
    assert all(later - earlier > 1 for earlier, later in pairwise(numbers))


def test_a_stream_runs_until_it_is_stopped_and_its_password_stays_secret(cli, camera):
    url = f"{camera.url}/{PASSWORD}?user=ann@example.com&pin={PASSWORD}"
    line = f"predict {url} --model {MODEL} --track --crops 8 --out p"
    with detcli(line) as process:
        lines = Path("p/predictions.jsonl")
        wait_for(process, lambda: lines.exists() and lines.read_text().count("\n") > 5)
        process.send_signal(signal.SIGINT)
        messages = process.communicate()[1]
    assert process.returncode == 130 and "frames are in p" in messages
    assert {line["image"] for line in lines_of("p")} == {camera.shown}
    assert len(played("p/videos/stream.mp4")[0]) == len(lines_of("p"))
    assert PASSWORD.encode() not in messages.encode() + everything_written()


def test_a_stream_may_be_given_an_end(cli, camera):
    cli("predict", camera.url, "--model", MODEL, "--end", 1.5, "--every", 2, "--out", "p")
    assert {line["frame"] % 2 for line in lines_of("p")} == {0}
    assert 1 < lines_of("p")[-1]["time"] < 1.5


def test_jpegs_get_their_time_of_arrival(camera):
    camera.pause = 0.2
    frames = list(frames_from(camera, end=3.5))
    assert frames[-1].seconds > 3
    for frame in frames:
        sent = camera.sent[frame.number] - camera.sent[0]
        assert frame.seconds == pytest.approx(sent, abs=0.15)


class BusyCamera:
    """Answers "try again" before each packet, as a camera does on macOS."""

    def __init__(self, container):
        self.container, self.packets, self.is_ready = container, container.demux(), False

    def __getattr__(self, name):
        return getattr(self.container, name)

    def demux(self):
        self.is_ready = not self.is_ready
        if self.is_ready:
            yield from islice(self.packets, 1)
        raise av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")


def test_a_camera_with_no_frame_waiting_is_not_lost(tmp_path, monkeypatch, caplog):
    write_clip(tmp_path / "a.avi", RAMP, codec="mjpeg")
    cameras = iter([BusyCamera(av.open(tmp_path / "a.avi"))])
    monkeypatch.setattr(av, "open", lambda *_, **__: next(cameras))
    frames = list(streams.read_live("0", 10**6, FrameRange(end=1), threading.Event()))
    assert (frames[-1].number, frames[-1].seconds) == (24, 24 / 25) and "Lost" not in caplog.text


def test_no_error_shows_a_password(cli, camera):
    wrong = camera.url.replace(PASSWORD, f"{PASSWORD}2")
    for words, code, cause in [
        ([wrong, "--model", MODEL], 1, "401"),
        ([wrong], 2, "no training"),
        ([wrong, "photos"], 2, "a command of its own"),
        ([f"{wrong}.jpg"], 2, "Download it"),
    ]:
        outcome = cli("predict", *words, "--debug", code=code)
        assert cause in outcome.err and PASSWORD not in outcome.err + outcome.out


def test_a_camera_that_is_not_there_is_named(cli):
    assert "cannot be opened" in cli("predict", "camera:987", "--model", MODEL, code=1).err
