"""Videos in and out, through OpenCV."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from detcli.files import WriteError, writing
from detcli.media.images import Pixels
from detcli.naming import as_utf8
from detcli.parsing import FileError

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts")
# Some containers only estimate their length. A video that ends before this share of it is cut.
_WHOLE_VIDEO = 0.9
_DEFAULT_RATE = 25.0


class VideoFrame(NamedTuple):
    """One decoded frame, with its place in the video."""

    pixels: Pixels
    number: int  # from 0
    seconds: float
    rate: float  # in frames a second
    share: float  # of the video, up to and with this frame


def read_video(path: Path, max_pixels: int) -> Iterator[VideoFrame]:
    """Yield the frames. A video that is cut short raises after its last one."""
    if not os.path.isfile(path):
        raise FileError(path, "is missing. Check the path.")
    with as_utf8(path) as name:  # It is absolute, so that it is never taken for a URL.
        video = cv2.VideoCapture(name)
    try:
        if video.get(cv2.CAP_PROP_FRAME_WIDTH) * video.get(cv2.CAP_PROP_FRAME_HEIGHT) > max_pixels:
            raise FileError(path, f"has more than {max_pixels:,} pixels. Raise data.max_pixels.")
        rate, length = video.get(cv2.CAP_PROP_FPS), video.get(cv2.CAP_PROP_FRAME_COUNT)
        rate, count = rate if rate > 0 else _DEFAULT_RATE, 0
        while video.grab() and (read := video.retrieve())[0]:
            seconds = video.get(cv2.CAP_PROP_POS_MSEC) / 1000 or count / rate
            pixels = np.asarray(cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB), np.uint8)
            share = min((count + 1) / max(length, 1), 1)
            yield VideoFrame(pixels, count, round(seconds, 6), rate, share)
            count += 1
    finally:
        video.release()
    if not count:
        raise FileError(path, "is damaged, or no video that can be decoded. Save it as MP4.")
    if count + 1 < _WHOLE_VIDEO * length:
        raise FileError(path, f"ends after {count} of its {length:.0f} frames. Copy it again.")


class VideoWriter:
    """An MP4 file of frames of one `size`, which is height by width."""

    def __init__(self, path: Path, rate: float, size: tuple[int, ...]) -> None:
        self._path, self._count = path, 0
        # MPEG-4 counts time in at most 65,535ths of a second, which not every rate fits.
        rate = round(rate, 3 if rate < 65 else 1)
        with writing(path):
            path.write_bytes(b"\0")  # Unlike OpenCV, this says why it fails.
        with as_utf8(path) as name:
            self._video = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*"mp4v"), rate, size[::-1])
        if not self._video.isOpened():
            path.unlink(missing_ok=True)
            cause = f"cannot hold {size[1]}x{size[0]} pixels at {rate} frames a second."
            raise FileError(path, f"{cause} To do without it, pass --no-draw.")

    def write(self, pixels: Pixels) -> None:
        self._video.write(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
        self._count += 1

    def close(self) -> None:
        """OpenCV keeps quiet about a failed write, so the finished file is opened and counted."""
        self._video.release()
        with as_utf8(self._path) as name:
            written = cv2.VideoCapture(name)
        count = written.get(cv2.CAP_PROP_FRAME_COUNT)
        written.release()
        if count < self._count:
            raise WriteError(
                f"Could not write all of {self._path}: the disk is probably full. Free some "
                "space, or write elsewhere."
            )
