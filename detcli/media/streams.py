"""Cameras and streams, which do not wait for their reader and may go away for a while."""

import logging
import re
import sys
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from threading import Event, Thread
from typing import TYPE_CHECKING

from detcli.errors import FileError
from detcli.media.urls import HOW_TO_ESCAPE, is_url, redact_url
from detcli.media.video import FrameRange, RawFrame, VideoDecoder, VideoFrame

if TYPE_CHECKING:
    from av.container import InputContainer

log = logging.getLogger(__name__)

SECONDS_OF_SILENCE = 10.0  # A connection that sends nothing for this long is lost.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0  # between attempts to connect again, in seconds
_POLL_SECONDS = 0.1
_CAMERA = re.compile(r"camera:(.+)|/dev/video(\d+)|(\d)")


def is_live(source: str) -> bool:
    """Whether a source that is no file stands for a camera or a stream."""
    return is_url(source) or bool(_CAMERA.fullmatch(source))


def public_name(source: str) -> str:
    """What the results and messages call a camera or a stream."""
    return redact_url(source) if is_url(source) else source


def read_live(
    source: str, max_pixels: int, wanted: FrameRange, stop: Event
) -> Iterator[VideoFrame]:
    """Yield the newest frame whenever one is asked for, until `stop` or the end of `wanted`."""
    container = _connect(source)
    if container.duration:  # It is a file on a server, which has an end and can wait.
        with container:
            yield from VideoDecoder(container, public_name(source), max_pixels).read_range(wanted)
        return
    receiver = _StreamReceiver(source, max_pixels, wanted)
    # A read from a silent connection cannot be broken off, and must not hold up the exit.
    thread = Thread(target=receiver.run, args=[container], daemon=True)
    thread.start()
    try:
        yield from receiver.newest_frames(stop)
    finally:
        receiver.is_done.set()
        thread.join(1)
        if dropped := receiver.offered - receiver.taken - len(receiver.newest):
            log.info("The model was too slow for %d of %d frames.", dropped, receiver.offered)


def _connect(source: str) -> "InputContainer":
    import av

    # Lost UDP packets smear the picture. Without a limit, FFmpeg studies a stream for five seconds.
    options = {"rtsp_flags": "prefer_tcp", "analyzeduration": "500000"}
    address, format = source, None
    if camera := _CAMERA.fullmatch(source):
        address, format, options = _camera(next(filter(None, camera.groups())))
    try:
        return av.open(
            address, "r", format, options, metadata_errors="replace", timeout=SECONDS_OF_SILENCE
        )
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


@dataclass
class _StreamReceiver:
    """Decodes every frame in a thread of its own, and keeps only the newest."""

    source: str
    max_pixels: int
    wanted: FrameRange
    newest: deque[tuple[VideoDecoder, RawFrame]] = field(default_factory=lambda: deque(maxlen=1))
    has_frame: Event = field(default_factory=Event)
    is_done: Event = field(default_factory=Event)
    started: float = field(default_factory=time.monotonic)
    failure: Exception | None = None
    received: int = 0
    offered: int = 0
    taken: int = 0
    seconds: float = 0.0  # where the last frame ended

    def newest_frames(self, stop: Event) -> Iterator[VideoFrame]:
        while not stop.is_set() and (self.newest or not self.is_done.is_set()):
            self.has_frame.wait(_POLL_SECONDS)
            self.has_frame.clear()
            if self.newest:
                decoder, decoded = self.newest.pop()
                self.taken += 1
                frame = decoder.to_rgb(decoded, self.wanted, share=None)
                yield frame._replace(playback=frame.playback._replace(is_live=True))
        if self.failure:
            raise self.failure

    def run(self, container: "InputContainer | None") -> None:
        try:
            while container:
                with container:
                    self._receive(
                        VideoDecoder(container, public_name(self.source), self.max_pixels)
                    )
                container = None if self.is_done.is_set() else self._reconnect()
        except Exception as error:  # noqa: BLE001 - The reader's thread raises it.
            self.failure = error
        finally:
            self.is_done.set()

    def _receive(self, decoder: VideoDecoder) -> None:
        """Decode until the connection ends. Times go on across connections, gaps included."""
        offset = max(time.monotonic() - self.started, self.seconds) if self.received else 0
        for decoded in decoder.frames():
            seconds = round(decoded.seconds + offset, 6)
            if self.is_done.is_set() or seconds >= self.wanted.end:
                self.is_done.set()
                return
            if seconds >= self.wanted.start and self.received % self.wanted.every == 0:
                self.offered += 1
                renumbered = decoded._replace(number=self.received, seconds=seconds)
                self.newest.append((decoder, renumbered))
                self.has_frame.set()
            self.received, self.seconds = self.received + 1, seconds + decoded.duration

    def _reconnect(self) -> "InputContainer | None":
        name, pause = public_name(self.source), _FIRST_PAUSE
        log.warning("Lost %s. Trying again until it is back.", name)
        while not self.is_done.wait(pause) and time.monotonic() - self.started < self.wanted.end:
            try:
                container = _connect(self.source)
            except FileError:
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                log.info("%s is back.", name)
                return container
        return None
