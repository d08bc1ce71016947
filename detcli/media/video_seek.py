"""Getting to `--start` without decoding the frames before it.

A jump in the file would lose count of the frames, and miss a clock that starts again. So the
packets are still read and counted, which costs far less than decoding them.
"""

import heapq
import math
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

from detcli.media.video_clock import FrameClock

if TYPE_CHECKING:
    from av import Packet, VideoFrame
    from av.video.stream import VideoStream

    VideoPacket = Packet[VideoStream]

_REORDER_DEPTH = 32  # No codec shows a frame further than this from its place among the packets.
_MOST_BYTES_HELD = 200_000_000
_UNCODED_MPEG4_BYTES = 8
_VP8_IS_SHOWN = 0x10


class FrameSkipper:
    """Keeps early packets from the decoder, and ticks the clock for their frames instead.

    That is right only while each packet is one frame. So it skips only after the decoder has shown
    as much for a while, and only up to a packet that may be otherwise.
    """

    def __init__(self, stream: "VideoStream", clock: FrameClock, start: float) -> None:
        self.is_resuming = False  # from a skip to the next frame
        self._stream, self._clock, self._start = stream, clock, start
        self._awaited: list[tuple[int, int]] = []  # a heap of the stamps and lengths of frames
        self._frames_as_awaited = 0
        self._skipped_until = self._last_dts = -math.inf

    def needed(self, packets: Iterator["VideoPacket"]) -> Iterator["VideoPacket"]:
        """Yield the packets to decode. Each frame that comes of them must go to `catch_up`."""
        for packet in packets:
            if self._clock.end >= self._start:
                yield from chain([packet], packets)
                return
            if self._frames_as_awaited > _REORDER_DEPTH:
                yield from self._skip(chain([packet], packets))
            else:
                self._await(packet)
                yield packet

    def catch_up(self, frame: "VideoFrame") -> None:
        """Tick the clock for the skipped frames that come before this one."""
        self.is_resuming = False
        stamp = self._clock.stamp_of(frame)
        if stamp is None:
            return
        is_next = bool(self._awaited) and self._awaited[0][0] == stamp
        # An interlaced frame may be stored as one packet or as two.
        is_as_awaited = is_next and not frame.interlaced_frame
        self._frames_as_awaited = self._frames_as_awaited + 1 if is_as_awaited else 0
        while self._awaited and self._awaited[0][0] <= stamp:
            earlier, length = heapq.heappop(self._awaited)
            if earlier < stamp and earlier <= self._skipped_until:
                self._clock.tick(earlier, length)

    def _skip(self, packets: Iterator["VideoPacket"]) -> Iterator["VideoPacket"]:
        """Read on to the start, or to an odd packet, and yield what is needed to decode that."""
        # Each group starts at a key frame, but for the first, which the decoder is in.
        groups: deque[list[VideoPacket]] = deque([[]])
        held_bytes, has_skipped, last = 0, False, []
        for packet in packets:
            if not self._can_skip(packet) or held_bytes > _MOST_BYTES_HELD:
                last = [packet]
                break
            self._await(packet)
            if packet.is_keyframe:
                groups.append([])
            groups[-1].append(packet)
            held_bytes += packet.size
            # Frames after a key frame may refer to some before it, so a whole group is kept spare.
            while len(groups) > 2 and sum(map(len, groups)) - len(groups[0]) > _REORDER_DEPTH:
                held_bytes -= sum(each.size for each in groups.popleft())
                has_skipped = True
        if has_skipped:
            self._stream.codec_context.flush_buffers()
            self._skipped_until, self.is_resuming = max(self._awaited)[0], True
        yield from chain.from_iterable(groups)
        self._frames_as_awaited = 0
        for packet in last:
            self._await(packet)
            yield packet

    def _await(self, packet: "VideoPacket") -> None:
        stamp = self._clock.stamp_of(packet)
        if stamp is not None and self._can_skip(packet):
            heapq.heappush(self._awaited, (stamp, packet.duration or 0))
        else:
            self._awaited.clear()
            self._frames_as_awaited, self._skipped_until = 0, -math.inf
        self._last_dts = -math.inf if packet.dts is None else packet.dts

    def _can_skip(self, packet: "VideoPacket") -> bool:
        """Whether a packet is one frame, before the start, and tells the decoder nothing more."""
        stamp, codec = self._clock.stamp_of(packet), self._stream.codec_context.name
        if stamp is None or self._clock.seconds_at(stamp) >= self._start:
            return False
        steps_back = packet.dts is not None and packet.dts <= self._last_dts
        is_hidden = (
            packet.is_discard
            or (codec == "vp8" and not memoryview(packet)[0] & _VP8_IS_SHOWN)
            or (codec == "mpeg4" and packet.size <= _UNCODED_MPEG4_BYTES)
        )
        has_news = packet.has_sidedata("new_extradata") or packet.has_sidedata("palette")
        return not (steps_back or is_hidden or has_news)
