"""Files, and what only looks like one, on a server that the tests start."""

import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from detcli.errors import FileError
from detcli.media.connection import connect
from detcli.media.streams import read_live
from detcli.media.video import FrameRange
from tests.media.clips import B_FRAMES, panning
from tests.media.test_video_damage import KINDS, clip, encoded

FRAGMENTS = {"format": "mp4", "container_options": {"movflags": "frag_keyframe+empty_moov"}}


class Files(BaseHTTPRequestHandler):
    """Sends a file in 80 pieces. It sends no ranges, whatever its headers say."""

    def do_GET(self):
        self.server.requests.append(self.path)
        content = self.server.files[self.path]
        self.send_response(200)
        if self.server.states_size:
            self.send_header("Content-Length", str(len(content) + self.server.bytes_withheld))
            self.send_header("Accept-Ranges", "bytes")
        self.end_headers()
        step = len(content) // 80 + 1
        with suppress(ConnectionError):
            for start in range(0, len(content), step):
                self.wfile.write(content[start : start + step])
                time.sleep(self.server.pause)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.states_size, server.bytes_withheld, server.pause = [], True, 0, 0
        server.block_on_close = False
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def frames_at(url, **excerpt):
    for frame in read_live(url, 10**6, FrameRange(**excerpt), threading.Event()):
        assert not frame.playback.is_live
        yield frame.number, frame.seconds


@pytest.mark.parametrize("states_size", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_a_file_is_read_whole_with_one_request(server, kind, states_size):
    server.files, server.states_size = {"/get?id=7": clip(kind)}, states_size
    numbers, times = zip(*frames_at(f"{server.url}/get?id=7"), strict=True)
    assert numbers == tuple(range(200)) and times[-1] == 199 / 25
    assert len(server.requests) == 1


def test_a_part_of_a_file_may_be_chosen(server):
    server.files = {"/a.mp4": clip("mp4")}
    frames = frames_at(f"{server.url}/a.mp4", start=7, end=7.2)
    assert list(frames) == [(i, i / 25) for i in range(175, 180)]


@pytest.mark.parametrize(
    ("tail", "withheld"), [(b"", 9000), (bytes(9000), 0)], ids=["cut", "zeros"]
)
def test_a_download_that_breaks_off_or_is_damaged_is_named(server, tail, withheld):
    server.files, server.bytes_withheld = {"/a.ts": clip("ts")[: 188 * 200] + tail}, withheld
    frames = []
    with pytest.raises(FileError, match=r"broke off|cut short"):
        frames.extend(frames_at(f"{server.url}/a.ts"))
    assert 50 < len(frames) < 200 and len(server.requests) == 1


def test_a_playlist_is_followed(server):
    playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:8\n#EXTINF:8,\na.ts\n#EXT-X-ENDLIST\n"
    server.files = {"/a.m3u8": playlist, "/a.ts": clip("ts")}
    assert len(list(frames_at(f"{server.url}/a.m3u8"))) == 200


@pytest.mark.parametrize("how", [{"format": "mpegts"}, FRAGMENTS], ids=["ts", "mp4"])
def test_a_video_of_no_stated_length_that_comes_as_it_plays_is_live(server, how):
    server.files = {"/live": encoded(panning(200), options=B_FRAMES, **how)}
    server.states_size, server.pause = False, 0.1
    with closing(connect(f"{server.url}/live", 10, threading.Event())) as connection:
        assert not connection.is_file
        assert next(connection.container.decode(video=0)).key_frame
