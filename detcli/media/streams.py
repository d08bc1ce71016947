"""Cameras and streams, which do not wait for their reader and may go away for a while."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from threading import Event, Thread

from detcli.errors import FileError
from detcli.media.connection import Connection, connect, public_name
from detcli.media.video import SECONDS_OF_SILENCE, FrameRange, RawFrame, VideoDecoder, VideoFrame

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0  # between attempts to connect again, in seconds
_POLL_SECONDS = 0.1
_SHORTEST_FRAME = 0.001  # in seconds, so that frames which arrive together differ in time


def read_live(
    source: str, max_pixels: int, wanted: FrameRange, stop: Event
) -> Iterator[VideoFrame]:
    """Yield the newest frame whenever one is asked for, until `stop` or the end of `wanted`.

    A file on a server can wait, so all its wanted frames are yielded.
    """
    try:
        connection = connect(source, SECONDS_OF_SILENCE, stop)
    except FileError:
        if stop.is_set():  # That cut the video short.
            return
        raise
    if connection.is_file:
        with closing(connection):
            yield from _read_file(connection, public_name(source), max_pixels, wanted, stop)
        return
    receiver = _StreamReceiver(source, max_pixels, wanted)
    # A read from a silent connection cannot be broken off, and must not hold up the exit.
    thread = Thread(target=receiver.run, args=[connection], daemon=True)
    thread.start()
    try:
        yield from receiver.newest_frames(stop)
    finally:
        receiver.is_done.set()
        thread.join(1)
        if dropped := receiver.offered - receiver.taken - len(receiver.newest):
            log.info("The model was too slow for %d of %d frames.", dropped, receiver.offered)


def _read_file(
    connection: Connection, name: str, max_pixels: int, wanted: FrameRange, stop: Event
) -> Iterator[VideoFrame]:
    container, _, body = connection
    if body is not None and body.size is not None and wanted.end == math.inf:
        body.receive(math.inf)  # A server hangs up on a reader that is as slow as a model.
    end = 0.0
    for frame in VideoDecoder(container, name, max_pixels, stop, body).read_range(wanted):
        end = frame.seconds + frame.playback.duration
        yield frame
    if body is not None and body.is_broken and end < wanted.end and not stop.is_set():
        raise FileError(name, f"broke off after {end:.2f} seconds of video. Try again.")


def _has_no_clock(connection: Connection) -> bool:
    """Whether frames come with no times, as JPEGs do. FFmpeg then invents 25 a second."""
    import av

    format = connection.container.format
    return av.format.Flags.no_timestamps in av.format.Flags(format.flags) or "_pipe" in format.name


def _timed_by_arrival(decoder: VideoDecoder, connection: Connection) -> Iterator[RawFrame]:
    """Yield the frames with their times of arrival, counted from the first."""
    first, last = None, 0.0
    for decoded in decoder.frames():
        arrival = time.monotonic()
        # The first frames have waited while FFmpeg studied the stream.
        if connection.body is not None and decoder.bytes_read is not None:
            arrival = connection.body.arrival_of(decoder.bytes_read)
        if first is None:
            first = arrival
            yield decoded
        else:
            step = max(arrival - first - last, _SHORTEST_FRAME)
            last += step
            yield decoded._replace(seconds=last, duration=step)


@dataclass
class _StreamReceiver:
    """Decodes every frame in a thread of its own, and keeps only the newest."""

    source: str
    max_pixels: int
    wanted: FrameRange
    newest: deque[tuple[VideoDecoder, RawFrame]] = field(default_factory=lambda: deque(maxlen=1))
    has_frame: Event = field(default_factory=Event)
    is_done: Event = field(default_factory=Event)
    started: float = field(default_factory=time.monotonic)  # when the stream's time was 0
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

    def run(self, connection: Connection | None) -> None:
        try:
            while connection:
                with closing(connection):
                    self._receive(connection)
                connection = None if self.is_done.is_set() else self._reconnect()
        except Exception as error:  # noqa: BLE001 - The reader's thread raises it.
            self.failure = error
        finally:
            self.is_done.set()

    def _receive(self, connection: Connection) -> None:
        """Decode until the connection ends. Times go on across connections, gaps included."""
        name = public_name(self.source)
        decoder = VideoDecoder(connection.container, name, self.max_pixels, self.is_done)
        has_no_clock = _has_no_clock(connection)
        began = connection.first_arrival()
        if not self.received:
            self.started = began
        offset = max(began - self.started, self.seconds)
        for decoded in _timed_by_arrival(decoder, connection) if has_no_clock else decoder.frames():
            seconds = round(decoded.seconds + offset, 6)
            if seconds >= self.wanted.end:
                self.is_done.set()
                return
            if seconds >= self.wanted.start and self.received % self.wanted.every == 0:
                self.offered += 1
                renumbered = decoded._replace(number=self.received, seconds=seconds)
                self.newest.append((decoder, renumbered))
                self.has_frame.set()
            self.received, self.seconds = self.received + 1, seconds + decoded.duration

    def _reconnect(self) -> Connection | None:
        name, pause = public_name(self.source), _FIRST_PAUSE
        log.warning("Lost %s. Trying again until it is back.", name)
        while not self.is_done.wait(pause) and time.monotonic() - self.started < self.wanted.end:
            try:
                connection = connect(
                    self.source, SECONDS_OF_SILENCE, self.is_done, may_be_file=False
                )
            except FileError:
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                log.info("%s is back.", name)
                return connection
        return None
