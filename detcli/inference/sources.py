"""From the words after `predict` to files, and from those to frames."""

import glob
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from detcli.data.folder import is_image, walk
from detcli.data.images import ValueRange, read_image, warn_of_pages
from detcli.errors import UsageError, listing
from detcli.parsing import FileError, decode_text
from detcli.results.outputs import Frame

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts")
# Some containers only estimate their length. A video that ends before this share of it is cut.
_WHOLE_VIDEO = 0.9
_DEFAULT_RATE = 25.0


class Source(NamedTuple):
    path: Path
    name: Path  # under the folder that was given, if one was; the output mirrors it

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


def find_sources(words: Sequence[str]) -> list[Source]:
    """A missing file among others is kept, so that it is reported while the others are done."""
    if len(words) > 1 and words[0] == "images" and not Path("images").exists():
        words = words[1:]
    sources: dict[str, Source] = {}
    for word in words:
        listed = (
            decode_text(sys.stdin.buffer.read(), "The list on stdin").splitlines()
            if word == "-"
            else [word]
        )
        for source in (found for line in listed if line.strip() for found in _expand(line)):
            sources.setdefault(os.path.abspath(source.path), source)  # noqa: PTH100
    if not any(source.path.is_file() for source in sources.values()):
        raise UsageError(f"Found no images at {listing(words)}. Name images, videos or a folder.")
    return list(sources.values())


def _is_media(file: str) -> bool:
    return is_image(file) or file.lower().endswith(VIDEO_SUFFIXES)


def _expand(word: str) -> Iterator[Source]:
    path = Path(word if Path(word).exists() else word.strip())
    if path.is_dir():
        files = map(Path, filter(_is_media, walk(path)))
        yield from (Source(file, file.relative_to(path)) for file in files)
    elif not path.exists() and (matches := sorted(glob.glob(word, recursive=True))):  # noqa: PTH207
        for match in matches:
            if _is_media(match) or Path(match).is_dir():
                yield from _expand(match)
    else:
        yield Source(path, Path(path.name))


def frames_of(
    sources: list[Source], max_pixels: int, value_range: ValueRange
) -> Iterator[tuple[float, Frame | FileError]]:
    """Each frame, or what is wrong with its file, with the share of the sources that is done."""
    for done, source in enumerate(sources):
        try:
            if source.is_video:
                for share, frame in _video_frames(source, max_pixels):
                    yield (done + share) / len(sources), frame
            else:
                warn_of_pages(source.path, max_pixels)
                pixels = read_image(source.path, max_pixels, value_range)
                yield (done + 1) / len(sources), Frame(*source, pixels)
        except FileError as error:
            yield (done + 1) / len(sources), error


def _video_frames(source: Source, max_pixels: int) -> Iterator[tuple[float, Frame]]:
    if not source.path.is_file():
        raise FileError(source.path, "is missing. Check the path.")
    video = cv2.VideoCapture(str(source.path.absolute()))  # Absolute, so that it is never a URL.
    try:
        if video.get(cv2.CAP_PROP_FRAME_WIDTH) * video.get(cv2.CAP_PROP_FRAME_HEIGHT) > max_pixels:
            raise FileError(
                source.path, f"has more than {max_pixels:,} pixels. Raise data.max_pixels."
            )
        rate, length = video.get(cv2.CAP_PROP_FPS), video.get(cv2.CAP_PROP_FRAME_COUNT)
        rate, index = rate if rate > 0 else _DEFAULT_RATE, 0
        while video.grab() and (read := video.retrieve())[0]:
            seconds = video.get(cv2.CAP_PROP_POS_MSEC) / 1000 or index / rate
            pixels = np.asarray(cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB), np.uint8)
            share = min((index + 1) / max(length, 1), 1)
            yield share, Frame(*source, pixels, index, round(seconds, 6), rate)
            index += 1
    finally:
        video.release()
    if not index:
        raise FileError(source.path, "is damaged, or no video that can be decoded. Save it as MP4.")
    if index + 1 < _WHOLE_VIDEO * length:
        raise FileError(
            source.path, f"ends after {index} of its {length:.0f} frames. Copy it again."
        )
