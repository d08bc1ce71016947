"""Decoding video, through PyAV."""

import io
import math
import os
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from detcli.errors import FileError
from detcli.media.images import Pixels

if TYPE_CHECKING:
    import av
    from av.container import InputContainer

VIDEO_SUFFIXES = (
    ".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".asf", ".flv",
    ".ts", ".mts", ".m2ts", ".3gp", ".ogv", ".mxf", ".h264", ".h265", ".hevc", ".mjpeg",
)  # fmt: skip
_DEFAULT_RATE = Fraction(25)
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


class FrameRange(NamedTuple):
    """Which frames are wanted: one in `every`, from `start` up to but not with `end` seconds."""

    every: int = 1
    start: float = 0.0
    end: float = math.inf


class Playback(NamedTuple):
    """How a frame is shown, which a drawn copy of its video must keep."""

    duration: float  # in seconds, up to the next frame that is wanted
    rate: Fraction  # the usual number of wanted frames in a second
    pixel_aspect: Fraction  # Camcorders store pixels that are wider than they are high.
    is_live: bool = False


class VideoFrame(NamedTuple):
    """One upright frame, with its place in the video."""

    pixels: Pixels
    number: int  # from 0, counting the frames that were not wanted too
    seconds: float  # from the first frame
    playback: Playback
    share: float | None  # of the range, up to and with this frame, if its length is known


class RawFrame(NamedTuple):
    """A frame that has not been made RGB yet, which can cost more than decoding it."""

    frame: "av.VideoFrame"
    number: int
    seconds: float
    duration: float


class VideoDecoder:
    """Decodes the video of an open file or stream. `name` is what the errors call that."""

    def __init__(self, container: "InputContainer", name: Path | str, max_pixels: int) -> None:
        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise FileError(name, "holds no video that can be decoded. Save it as MP4.")
        self._container = container
        self._stream = next(own for own in container.streams.video if own.index == stream.index)
        self._name, self._max_pixels = name, max_pixels
        self._check_size(self._stream.width, self._stream.height)
        self._rate = self._stream.average_rate or self._stream.guessed_rate or _DEFAULT_RATE
        self._pixel_aspect = self._stream.sample_aspect_ratio or Fraction(1)
        self._is_cut, self._lost_frames = False, 0

    def frames(self) -> Iterator[RawFrame]:
        """Yield every frame. Times start at 0 and always rise, even if the video's clock jumps."""
        offset, last, due = None, -math.inf, 0.0
        for number, frame in enumerate(self._all_frames()):
            self._check_size(frame.width, frame.height)
            seconds = due
            if frame.time is not None:
                if offset is None or frame.time + offset <= last:
                    offset = due - frame.time
                seconds = frame.time + offset
            duration = float((frame.duration or 0) * (frame.time_base or 0) or 1 / self._rate)
            last, due = seconds, seconds + duration
            yield RawFrame(frame, number, round(seconds, 6), duration)

    def read_range(self, wanted: FrameRange) -> Iterator[VideoFrame]:
        """Yield the wanted frames. A cut or damaged video raises after the last one."""
        length = min(wanted.end, (self._container.duration or math.inf) / 1e6) - wanted.start
        held, count, end = None, 0, 0.0

        def shown_until(decoded: RawFrame, until: float) -> VideoFrame:
            share = (until - wanted.start) / length if 0 < length < math.inf else None
            return self.to_rgb(decoded._replace(duration=until - decoded.seconds), wanted, share)

        for decoded in self.frames():
            if decoded.seconds >= wanted.end:
                end = decoded.seconds
                break
            end = decoded.seconds + decoded.duration
            if decoded.seconds >= wanted.start:
                if count % wanted.every == 0:
                    if held:
                        yield shown_until(held, decoded.seconds)
                    held = decoded
                count += 1
        if held:
            yield shown_until(held, end)
        self._check_whole(end, has_wanted=count > 0)

    def to_rgb(self, decoded: RawFrame, wanted: FrameRange, share: float | None) -> VideoFrame:
        """Convert a frame to RGB, and turn it as a player would."""
        quarter_turns = round(decoded.frame.rotation / 90)
        pixels = np.rot90(decoded.frame.to_ndarray(format="rgb24"), quarter_turns)
        aspect = 1 / self._pixel_aspect if quarter_turns % 2 else self._pixel_aspect
        playback = Playback(decoded.duration, self._rate / wanted.every, aspect)
        pixels = np.ascontiguousarray(pixels, np.uint8)
        return VideoFrame(pixels, decoded.number, decoded.seconds, playback, share)

    def _all_frames(self) -> Iterator["av.VideoFrame"]:
        import av

        has_started = ends_in_part = False
        try:
            # Sound is read too, since a file may be cut in the middle of that.
            for packet in self._container.demux():
                ends_in_part = packet.is_corrupt if packet.size else ends_in_part
                if packet.stream.index != self._stream.index:
                    continue
                try:
                    frames = self._stream.decode(packet)
                except av.FFmpegError:
                    # A recording of a broadcast starts anywhere, before its first whole frame.
                    self._lost_frames += has_started
                    continue
                has_started = has_started or bool(frames)
                yield from frames
        except av.FFmpegError:
            ends_in_part = True
        self._is_cut = ends_in_part

    def _check_size(self, width: int, height: int) -> None:
        if width * height > self._max_pixels:
            cause = f"has more than {self._max_pixels:,} pixels. Raise data.max_pixels."
            raise FileError(self._name, cause)

    def _check_whole(self, end: float, has_wanted: bool) -> None:
        if not end:
            raise FileError(self._name, "has no frame that can be decoded. Save it as MP4.")
        if self._is_cut:
            raise FileError(self._name, f"is cut short after {end:.2f} seconds. Copy it again.")
        if self._lost_frames:
            cause = f"is damaged: {self._lost_frames} frames could not be decoded. Copy it again."
            raise FileError(self._name, cause)
        if not has_wanted:
            cause = f"has no frame from --start to --end; it was read to {end:.2f} seconds."
            raise FileError(self._name, f"{cause} Choose other times.")


def is_video(file: Path | str) -> bool:
    return str(file).lower().endswith(VIDEO_SUFFIXES)


def read_video(path: Path, max_pixels: int, wanted: FrameRange) -> Iterator[VideoFrame]:
    """Yield the wanted frames of a file. A cut or damaged one raises after the last."""
    import av  # A job of photos alone does not wait for it.

    if not os.path.isfile(path):
        raise FileError(path, "is missing. Check the path.")
    try:
        # A playlist may have a video's suffix, and must not lead to the network.
        container = av.open(
            f"file:{path}", options={"protocol_whitelist": "file"}, metadata_errors="replace"
        )
    except av.FFmpegError as error:
        cause = f"is damaged, or no video ({error.strerror}). Copy it again, or save it as MP4."
        raise FileError(path, cause) from error
    with container:
        end = 0.0
        for frame in VideoDecoder(container, path, max_pixels).read_range(wanted):
            end = frame.seconds + frame.playback.duration
            yield frame
        if "matroska" in container.format.name and end < wanted.end and _is_truncated(path):
            raise FileError(path, f"is cut short after {end:.2f} seconds. Copy it again.")


def _is_truncated(matroska: Path) -> bool:
    """Whether the file is smaller than its header says. FFmpeg says so only in its log."""
    with matroska.open("rb") as file:
        start, file_size = file.read(256), file.seek(0, io.SEEK_END)
    before, _, after = start.partition(_MATROSKA_SEGMENT)
    if not after:
        return False
    # The size has one more byte for each leading zero bit. All ones stand for an unknown size.
    length = 9 - after[0].bit_length()
    all_ones = 2 ** (7 * length) - 1
    size = int.from_bytes(after[:length]) & all_ones
    return size != all_ones and file_size < len(before) + len(_MATROSKA_SEGMENT) + length + size
