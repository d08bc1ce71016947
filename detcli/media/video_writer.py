"""Encoding video, as H.264 in an MP4 file, which every browser plays."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np

from detcli.errors import FileError
from detcli.io.atomic import writing
from detcli.media.raster import Pixels
from detcli.media.video import Playback

_TICK = Fraction(1, 90_000)  # the usual unit of time in video, which all common rates divide
_SECONDS_BETWEEN_KEY_FRAMES = 2
_BT_709, _LIMITED_RANGE = 1, 1  # FFmpeg's numbers for the colours that players assume


class VideoWriter:
    """Writes a file of frames that each keep their own time. `size` is height by width.

    It is written in pieces that each can be played, so even a kill loses only the last seconds.
    """

    def __init__(self, path: Path, size: tuple[int, ...], playback: Playback) -> None:
        import av

        self._path, self._size = path, size
        self._first_seconds: float | None = None
        self._last_tick = -1
        # A hybrid file ends as an ordinary one, which needs an index that grows in memory.
        pieces = "frag_keyframe+empty_moov" + ("" if playback.is_live else "+hybrid_fragmented")
        rate = playback.rate.limit_denominator(1001) or Fraction(1)
        with self._explaining_failure():
            self._container = av.open(f"file:{path}", "w", "mp4", {"movflags": pieces})
            # With no latency, each frame gives its own packet at once.
            options = {"preset": "veryfast", "tune": "zerolatency", "crf": "21"}
            self._stream = self._container.add_stream("libx264", rate, options)
            encoder = self._stream.codec_context
            # Colour is stored for squares of four pixels, so both sides must be even.
            encoder.height, encoder.width = (side + side % 2 for side in size)
            encoder.pix_fmt, encoder.sample_aspect_ratio = "yuv420p", playback.pixel_aspect
            encoder.colorspace, encoder.color_range = _BT_709, _LIMITED_RANGE
            encoder.gop_size = max(round(_SECONDS_BETWEEN_KEY_FRAMES * rate), 1)
            encoder.time_base = self._stream.time_base = _TICK
            self._container.start_encoding()

    def write(self, pixels: Pixels, seconds: float, duration: float) -> None:
        """Add a frame. One of another size than the first is stretched to that."""
        import av

        if self._first_seconds is None:
            self._first_seconds = seconds
        rows, columns = pixels.shape[:2]
        if rows % 2 or columns % 2:
            pixels = np.pad(pixels, ((0, rows % 2), (0, columns % 2), (0, 0)), "edge")
        self._last_tick = max(round((seconds - self._first_seconds) / _TICK), self._last_tick + 1)
        with self._explaining_failure():
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
                self._stream.width,
                self._stream.height,
                "yuv420p",
                dst_colorspace="ITU709",
                dst_color_range="MPEG",
            )
            frame.pts, frame.time_base = self._last_tick, _TICK
            for packet in self._stream.encode(frame):
                packet.duration = max(round(duration / _TICK), 1)
                self._container.mux(packet)

    def close(self) -> None:
        with self._explaining_failure(), self._container:
            self._container.mux(self._stream.encode(None))

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        import av

        try:
            with writing(self._path):
                yield
        except av.FFmpegError as error:
            cause = f"cannot hold {self._size[1]}x{self._size[0]} pixels ({error.strerror})."
            raise FileError(self._path, f"{cause} To do without it, pass --no-draw.") from error
