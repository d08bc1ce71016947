"""The answer of an HTTP server, which may turn out to be a file or a stream with no end."""

import errno
import io
import tempfile
import time
from bisect import bisect_left
from collections import deque
from threading import Event
from typing import IO, TYPE_CHECKING

from detcli.errors import FileError

if TYPE_CHECKING:
    from av.container import InputContainer

_ARRIVALS_KEPT = 10_000


class HttpBody(io.IOBase):
    """A file that fills from one request as it is read. `connection` is opened as bytes.

    What has come is kept in a temporary file. So it can be looked at before it is decoded, and an
    index at its end can be used even if the server sends no ranges.
    """

    def __init__(self, connection: "InputContainer", name: str, stop: Event) -> None:
        self.size = connection.size  # None unless the server states it, or all has come
        self.has_ended = False
        self.is_broken = False  # The connection failed before the end.
        self._connection, self._name, self._stop = connection, name, stop
        self._packets = connection.demux()
        self._kept: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it.
        self._is_keeping = True
        self._received = self._position = self._forgotten = 0  # in bytes
        self._arrivals: deque[tuple[int, float]] = deque(maxlen=_ARRIVALS_KEPT)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        """Whether FFmpeg may seek. It would look for the end, which a stream never reaches."""
        return self._is_keeping and self.size is not None

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        end = self._received if self.size is None else self.size
        self._position = offset + (0, self._position, end)[whence]
        return self._position

    def read(self, count: int = -1) -> bytes:
        """Read up to `count` bytes, and wait only if none has come."""
        self.receive(self._position + 1)
        self._kept.seek(self._position - self._forgotten)
        content = self._kept.read(count)
        self._position += len(content)
        return content

    def start(self, count: int) -> bytes:
        """Wait for the first bytes, and give them."""
        self.receive(count)
        self._kept.seek(0)
        return self._kept.read(count)

    def receive(self, count: float) -> None:
        """Wait until so many bytes have come in all, or no more will."""
        import av

        while self._received < count and not (self.has_ended or self._stop.is_set()):
            try:
                packet = next(self._packets, None)
            except av.FFmpegError as error:
                # A server that states no size ends by hanging up, which FFmpeg calls an error too.
                is_hang_up = self.size is None and error.errno == errno.EIO
                packet, self.is_broken = None, not is_hang_up
            if packet is None:
                self.has_ended, self.size = True, self._received
            else:
                self._keep(bytes(packet))

    def stop_keeping(self) -> None:
        """From now on forget what has been read, since a stream would fill any disk."""
        self._is_keeping = False

    def arrival_of(self, count: int) -> float:
        """When so many bytes had come, by `time.monotonic`."""
        index = bisect_left(self._arrivals, count, key=lambda arrival: arrival[0])
        return self._arrivals[min(index, len(self._arrivals) - 1)][1]

    def close(self) -> None:
        self._kept.close()
        self._connection.close()
        super().close()

    def _keep(self, content: bytes) -> None:
        if not self._is_keeping:
            self._kept.close()
            self._kept, self._forgotten = io.BytesIO(), self._received
        try:
            self._kept.seek(0, io.SEEK_END)
            self._kept.write(content)
            self._kept.flush()
        except OSError as error:
            cause = f"cannot be saved in {tempfile.gettempdir()} ({error.strerror})."
            raise FileError(self._name, f"{cause} Free some space, or set TMPDIR.") from error
        self._received += len(content)
        self._arrivals.append((self._received, time.monotonic()))
