"""From the timestamps in a video to each frame's number and time."""

import math
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from av import Packet, VideoFrame
    from av.video.stream import VideoStream

_DEFAULT_RATE = Fraction(25)
# These store when to decode a frame, and not when to show it. With B-frames the two orders differ,
# and the presentation times that FFmpeg makes up for them step back and forth.
_FORMATS_WITH_DECODING_TIMES = ("avi", "asf")
# Some formats time only a few frames, and FFmpeg's guesses for the others may be this far off.
_MOST_FRAMES_OFF = 4


class Timing(NamedTuple):
    """A frame's place in its video."""

    number: int  # from 0
    seconds: float  # from the first frame
    duration: float


def frame_rate(stream: "VideoStream") -> Fraction:
    return stream.average_rate or stream.guessed_rate or _DEFAULT_RATE


class FrameClock:
    """Times the frames in the order that they are shown. Times start at 0 and always rise."""

    def __init__(self, stream: "VideoStream") -> None:
        self._uses_dts = stream.container.format.name in _FORMATS_WITH_DECODING_TIMES
        self._unit = float(stream.time_base or 0)
        self._usual_duration = float(1 / frame_rate(stream))
        self._offset: float | None = None
        self._last = Timing(-1, -math.inf, 0.0)

    @property
    def end(self) -> float:
        """Where the last frame ended, in seconds."""
        return max(self._last.seconds + self._last.duration, 0.0)

    def stamp_of(self, item: "Packet[VideoStream] | VideoFrame") -> int | None:
        """The timestamp to go by. A frame's `dts` is that of the packet which released it."""
        return item.dts if self._uses_dts else item.pts

    def seconds_at(self, stamp: int) -> float:
        """The time of a later frame, unless the video's clock jumps back before it."""
        return round(stamp * self._unit + (self._offset or 0.0), 6)

    def tick(self, stamp: int | None, length: int | None) -> Timing:
        """Time the next frame. `stamp` and `length` are in the stream's units."""
        seconds = self.end
        if stamp is not None:
            step_back = self._last.seconds - self.seconds_at(stamp)
            # Joined recordings start their clock again.
            if self._offset is None or step_back > _MOST_FRAMES_OFF * self._usual_duration:
                self._offset = seconds - stamp * self._unit
            if self.seconds_at(stamp) > self._last.seconds:
                seconds = self.seconds_at(stamp)
            elif not self._uses_dts:  # A decoding time repeats for frames released together.
                seconds -= self._last.duration / 2  # So the true times catch up.
        duration = (length or 0) * self._unit or self._usual_duration
        if self._uses_dts and self._last.number >= 0:
            # An AVI calls every frame one unit long, however fine its units are.
            duration = max(seconds - self._last.seconds, duration)
        self._last = Timing(self._last.number + 1, round(seconds, 6), duration)
        return self._last
