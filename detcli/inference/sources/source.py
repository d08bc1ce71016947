"""The one type of input, for `predict` and for `Detector` alike, and how it is read."""

import os
from collections.abc import Generator, Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from threading import Event
from typing import Any, Literal, NamedTuple, Self

from detcli.errors import FileError
from detcli.inference.sources.in_memory import decode_in_memory
from detcli.media.connection import public_name
from detcli.media.images import ValueRange, read_image, warn_of_pages
from detcli.media.streams import read_live
from detcli.media.video import FrameRange, is_video, read_video
from detcli.results.frame import Frame
from detcli.runtime.prefetch import prefetched, read_ahead


class DecodeOptions(NamedTuple):
    """How sources become pixels."""

    max_pixels: int
    value_range: ValueRange
    frame_range: FrameRange = FrameRange()


class Source(NamedTuple):
    """An image file, a video file, a camera or a stream, or an image in memory."""

    kind: Literal["image", "video", "stream", "memory"]
    content: Any  # a path, a URL or the image. A URL may hold a password, so show `origin`.
    name: Path = Path()  # for its outputs, which mirror the folder that was given, with no suffix

    @classmethod
    def of_file(cls, path: str | os.PathLike[str], name: Path = Path()) -> Self:
        path = os.fspath(path)
        return cls("video" if is_video(path) else "image", path, name)

    @property
    def is_video(self) -> bool:
        return self.kind in ("video", "stream")

    @property
    def origin(self) -> str:
        """What the results call it. An image in memory has no name."""
        if self.kind == "stream":
            return public_name(self.content)
        return "" if self.kind == "memory" else self.content

    def frames(self, options: DecodeOptions, stop: Event | None = None) -> Iterator[Frame]:
        """Decode it, until `stop` is set. A stream gives its newest frame each time."""
        max_pixels, value_range, frame_range = options
        if self.kind == "memory":
            yield Frame("", self.name, decode_in_memory(self.content, max_pixels, value_range))
        elif self.kind == "image":
            warn_of_pages(Path(self.content), max_pixels)
            pixels = read_image(Path(self.content), max_pixels, value_range)
            yield Frame(self.origin, self.name, pixels, progress=1.0)
        else:
            if self.kind == "video":
                video = read_video(Path(self.content), max_pixels, frame_range, stop)
            else:
                video = read_live(self.content, max_pixels, frame_range, stop or Event())
            for pixels, number, seconds, playback, share in video:
                yield Frame(self.origin, self.name, pixels, number, seconds, playback, share)


def read_frames(
    sources: Sequence[Source], options: DecodeOptions, threads: int, stop: Event
) -> Generator[Frame | FileError]:
    """Read ahead in so many threads. Gives each frame, or what is wrong with its source."""

    def read(index: int) -> Iterator[Frame | FileError]:
        try:
            for frame in sources[index].frames(options, stop):
                share = None if frame.progress is None else (index + frame.progress) / len(sources)
                yield frame._replace(progress=share)
        except FileError as error:
            yield error

    def bytes_of(frame: Frame | FileError) -> int:
        return frame.pixels.nbytes if isinstance(frame, Frame) else 0

    for are_videos, group in groupby(range(len(sources)), lambda index: sources[index].is_video):
        if are_videos:
            yield from read_ahead(chain.from_iterable(map(read, group)), threads, bytes_of)
        else:
            yield from prefetched(lambda index: next(read(index)), group, threads)
