"""Finding the parts of a video file that are lost. FFmpeg passes over most of them in silence."""

import io
import struct
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple
from uuid import UUID

from detcli.media.http_body import HttpBody
from detcli.media.video_clock import frame_rate

if TYPE_CHECKING:
    from av import Packet
    from av.container import InputContainer
    from av.video.stream import VideoStream

Readable = BinaryIO | HttpBody

_BLOCK = 4096  # A failed copy leaves whole blocks of zeros. Fewer may be padding.
_BYTES_AT_ONCE = 1 << 20
_INDEX_BYTES_PER_FRAME = 32
# The lengths that files state are a little off, by their sound or by their reordered frames.
_SLACK_FRAMES, _SLACK_SECONDS = 3, 0.25
_LONGEST_PAUSE = 24 * 3600
_PADDED_FORMATS = ("avi", "mxf")

_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_ASF_FILE_PROPERTIES = UUID("8CABDCA1-A947-11CF-8EE4-00C00C205365").bytes_le
_ASF_IS_BROADCAST = 1
_FLV_FILE_SIZE = b"\x08filesize\x00"


class _Header(NamedTuple):
    """What the start of a file says of its bytes."""

    least_size: float = 0
    most_padding: int = 0


class DamageCheck:
    """Compares the packets that FFmpeg found with the bytes of their file.

    Sound files have padding, indexes and wrong headers. So zeros alone count only where the format
    has no use for them, and a length that falls short only if bytes are missing to match it.
    """

    def __init__(self, file: Readable, container: "InputContainer", stream: "VideoStream") -> None:
        import av

        self._file, self._container, self._stream = file, container, stream
        format = container.format
        self._format = format.name.partition(",")[0]
        flags = av.format.Flags(format.flags)
        self._is_bare = av.format.Flags.no_timestamps in flags
        # For these, FFmpeg takes the length from the last packet, so it never falls short.
        self._has_no_length = self._is_bare or av.format.Flags.ts_discont in flags
        self._header = _read_header(self._read(0, _BLOCK), self._format)
        self._reach: int | None = None  # in bytes, of the packets so far
        self._end = 0.0  # the same in seconds
        self._zeroed_bytes = 0

    def add(self, packet: "Packet[Any]") -> None:
        """Note a packet of any stream."""
        stamp = packet.dts if packet.pts is None or self._format == "avi" else packet.pts
        if stamp is not None:
            end = (stamp + (packet.duration or 0)) * float(packet.time_base)
            if self._end and end - self._end > _LONGEST_PAUSE:
                return  # Garbage that happens to look like a packet has a random time.
            self._end = max(self._end, end)
        # MP4 is read by its index, so its zeros reach the decoder, which refuses them.
        if packet.pos is None or self._format == "mov":
            return
        if self._reach is not None and self._has_zeros(self._reach, packet.pos, _BLOCK):
            self._zeroed_bytes += packet.pos - self._reach
        # A bare stream has no container to say where a packet ends, so that takes in any zeros.
        self._reach = max(self._reach or 0, packet.pos + (0 if self._is_bare else packet.size))

    def has_holes(self) -> bool:
        """Whether there were zeros in place of some packets so far."""
        return self._zeroed_bytes > 0 and self._format not in _PADDED_FORMATS

    def falls_short(self) -> bool:
        """Whether the file was meant to hold more than its packets, once all have been added."""
        if self._reach is None:
            return False
        size = self._file.seek(0, io.SEEK_END)
        is_truncated = size < self._header.least_size
        end = int(min(size, self._header.least_size or size))  # The rest is padding.
        ends_in_zeros = self._has_zeros(self._reach, end, min(_BLOCK, size // 8))
        length, rate = self._stated_length(), float(frame_rate(self._stream))
        if not length:
            return is_truncated or ends_in_zeros
        missing = length - (self._end - (self._container.start_time or 0) / 1e6)
        if is_truncated:
            # The writers of other formats often state a wrong size.
            return self._format == "matroska" or missing > 0.5 / rate
        has_index = self._format != "flv" and not ends_in_zeros
        index = _INDEX_BYTES_PER_FRAME * length * rate if has_index else 0
        unread = self._zeroed_bytes + max(size - self._reach - index, 0)
        # The missing seconds may have needed fewer bytes than the others, but hardly a quarter.
        is_explained = unread / size > missing / length / 4
        return is_explained and missing > max(_SLACK_FRAMES / rate, _SLACK_SECONDS)

    def _stated_length(self) -> float:
        if self._format == "avi":  # FFmpeg shortens its duration to fit a truncated file.
            return float(self._stream.frames * (self._stream.time_base or 0))
        return 0.0 if self._has_no_length else (self._container.duration or 0) / 1e6

    def _has_zeros(self, start: int, end: int, count: int) -> bool:
        """Whether this many zeros in a row, and more than any padding, lie between two places."""
        count = max(count, self._header.most_padding + 1)
        for place in range(start, end - count + 1, _BYTES_AT_ONCE):
            if bytes(count) in self._read(place, min(_BYTES_AT_ONCE + count, end - place)):
                return True
        return False

    def _read(self, place: int, count: int) -> bytes:
        """Read some bytes, and leave the file where it was, since FFmpeg may be reading it too."""
        before = self._file.tell()
        self._file.seek(place)
        content = self._file.read(count)
        self._file.seek(before)
        return content


def _read_header(start: bytes, format: str) -> _Header:
    if format == "avi":
        return _Header(int.from_bytes(start[4:8], "little"))
    if format == "flv" and len(field := start.partition(_FLV_FILE_SIZE)[2]) >= 8:
        return _Header(struct.unpack_from(">d", field)[0])
    if format == "asf" and len(fields := start.partition(_ASF_FILE_PROPERTIES)[2]) >= 84:
        packets, flags, packet_size = struct.unpack_from("<40xQ24xI4xI", fields)
        return _Header(0 if flags & _ASF_IS_BROADCAST else packets * packet_size, packet_size)
    before, _, after = start.partition(_MATROSKA_SEGMENT)
    if format == "matroska" and after:
        # The size has one more byte for each leading zero bit. All ones stand for an unknown size.
        length = 9 - after[0].bit_length()
        all_ones = 2 ** (7 * length) - 1
        if (size := int.from_bytes(after[:length]) & all_ones) != all_ones:
            return _Header(len(before) + len(_MATROSKA_SEGMENT) + length + size)
    return _Header()
