"""Opening a camera or a URL, and telling a file on a server from a live stream."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Event
from typing import TYPE_CHECKING, NamedTuple

from detcli.errors import FileError
from detcli.media.http_body import HttpBody
from detcli.media.urls import HOW_TO_ESCAPE, is_url, redact_url
from detcli.media.video import video_stream
from detcli.media.video_clock import frame_rate

if TYPE_CHECKING:
    from av.container import InputContainer

_CAMERA = re.compile(r"camera:(.+)|/dev/video(\d+)|(\d)")
# Without a limit, FFmpeg studies a stream for five seconds.
_START_SOON = {"analyzeduration": "500000"}
# HLS, DASH and SDP say where the video is. FFmpeg needs their URL to follow them.
_PLAYLIST = re.compile(rb"(\xef\xbb\xbf)?\s*(#EXTM3U|<\?xml|<MPD|v=0)")
_MULTIPART = re.compile(rb"\s*--")
_MP4_HAS_FRAGMENTS = b"mvex"
_TRIAL_SECONDS = 1.0
_LONGEST_BACKLOG = 30.0  # the seconds that a live server may send at once, to a new viewer
_LONGEST_FILE = 7 * 24 * 3600  # in seconds. A live AVI claims to be longer.


class Connection(NamedTuple):
    """An open camera or URL."""

    container: "InputContainer"
    is_file: bool = False  # It has an end, and waits for its reader.
    body: HttpBody | None = None  # what `container` reads, if that comes over HTTP

    def first_arrival(self) -> float:
        """When the video began to come, by `time.monotonic`. Only HTTP knows better than now."""
        return time.monotonic() if self.body is None else self.body.arrival_of(1)

    def close(self) -> None:
        self.container.close()
        if self.body is not None:
            self.body.close()


def is_live(source: str) -> bool:
    """Whether a source that is no file stands for a camera or a stream."""
    return is_url(source) or bool(_CAMERA.fullmatch(source))


def public_name(source: str) -> str:
    """What the results and messages call a camera or a stream."""
    return redact_url(source) if is_url(source) else source


def connect(source: str, timeout: float, stop: Event, may_be_file: bool = True) -> Connection:
    """Open a source. `timeout` is how many seconds it may send nothing."""
    with _explaining_failure(source):
        if camera := _CAMERA.fullmatch(source):
            address, format, options = _camera(next(filter(None, camera.groups())))
            return Connection(_open(address, format, options, timeout))
        if source.startswith(("http://", "https://")):
            request = _open(source, "data", {"raw_packet_size": "65536"}, timeout)
            with ExitStack() as held:
                body = held.enter_context(HttpBody(request, public_name(source), stop))
                if not _PLAYLIST.match(body.start(16)):
                    connection = _open_http(body, public_name(source), may_be_file)
                    held.pop_all()
                    return connection
        # Lost UDP packets smear the picture.
        container = _open(source, None, {"rtsp_flags": "prefer_tcp"} | _START_SOON, timeout)
        return Connection(container, is_file=bool(container.duration))


@contextmanager
def _explaining_failure(source: str) -> Iterator[None]:
    import av

    try:
        yield
    except (av.FFmpegError, ValueError) as error:
        remedy = "Check that it is on, and the address and password."
        remedy += f" {HOW_TO_ESCAPE}" if "@" in source else ""
        cause = error.strerror if isinstance(error, av.FFmpegError) else "it is not supported here"
        cause = "it sent nothing" if isinstance(error, av.ExitError) else cause
        # FFmpeg's error holds the whole URL, so even a traceback must not show it.
        raise FileError(public_name(source), f"cannot be opened ({cause}). {remedy}") from None


def _camera(name: str) -> tuple[str, str, dict[str, str]]:
    """Return FFmpeg's address, format and options for a camera of this system."""
    if sys.platform == "darwin":
        return name, "avfoundation", {"framerate": "30"}
    if sys.platform == "win32":
        return f"video={name}", "dshow", {}
    return f"/dev/video{name}" if name.isdecimal() else name, "v4l2", {}


def _open(
    address: str, format: str | None, options: dict[str, str], timeout: float
) -> "InputContainer":
    import av

    return av.open(address, "r", format, options, metadata_errors="replace", timeout=timeout)


def _open_body(body: HttpBody, options: dict[str, str]) -> "InputContainer":
    import av

    body.seek(0)
    # What a server sends must not lead to a file of this machine.
    options = options | {"protocol_whitelist": "none"}
    return av.open(body, "r", options=options, metadata_errors="replace")


def _open_http(body: HttpBody, name: str, may_be_file: bool) -> Connection:
    if _MULTIPART.match(body.start(16)) and not body.has_ended:
        body.size = None  # Some cameras state a huge size, for clients that insist on one.
    if may_be_file and (body.size is not None or _is_file_of_unknown_size(body, name)):
        return Connection(_open_body(body, {}), is_file=True, body=body)
    body.stop_keeping()
    return Connection(_open_body(body, _START_SOON), body=body)


def _is_file_of_unknown_size(body: HttpBody, name: str) -> bool:
    """Whether a video states its length, or else comes far faster than it plays."""
    import av

    started, played = time.monotonic(), 0.0
    with _open_body(body, _START_SOON) as trial:
        stream = video_stream(trial, name)
        if trial.format.name == "mpjpeg":
            return False
        # Of an MP4 in fragments, FFmpeg gives the length of those that it has seen.
        is_in_fragments = "mp4" in trial.format.name and _MP4_HAS_FRAGMENTS in body.start(
            body.tell()
        )
        if 0 < (trial.duration or 0) / 1e6 < _LONGEST_FILE and not is_in_fragments:
            return True
        with suppress(av.FFmpegError):  # It will be met again, and reported then.
            for _ in trial.demux(stream):
                played += 1 / frame_rate(stream)
                if time.monotonic() - started > _TRIAL_SECONDS:
                    break
    lead = played - 2 * (time.monotonic() - started)
    return lead > (0 if body.has_ended else _LONGEST_BACKLOG)
