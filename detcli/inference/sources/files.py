"""From the words after `predict` to files, and from those to frames."""

import glob
import os
import sys
from collections.abc import Generator, Iterator, Sequence
from itertools import chain, groupby, starmap
from pathlib import Path
from threading import Event
from typing import NamedTuple

import webencodings

from detcli.datasets.discovery.folder import is_image, walk
from detcli.errors import FileError, UsageError, listing
from detcli.io.paths import UniqueNames
from detcli.media.images import ValueRange, read_image, warn_of_pages
from detcli.media.streams import is_live, read_live, redact_url
from detcli.media.video import FrameRange, VideoFrame, is_video, read_video
from detcli.results.sinks.writers import Frame
from detcli.runtime.prefetch import prefetched, read_ahead


class Source(NamedTuple):
    """An image or a video to predict on."""

    path: Path
    name: Path  # for its outputs, which mirror the folder that was given; it has no suffix

    @property
    def is_video(self) -> bool:
        return is_video(self.path)


class LiveSource(NamedTuple):
    """A camera, or a stream's URL. `word` may hold a password, so nothing shows it."""

    word: str
    name: Path = Path("stream")
    is_video: bool = True


def find_sources(words: Sequence[str]) -> list[Source] | LiveSource:
    """A missing file among others is kept, so that it is reported while the others are done."""
    # `predict images PATH...` reads as a subcommand, so that word is skipped unless it is a path.
    if len(words) > 1 and words[0] == "images" and not Path("images").exists():
        words = words[1:]
    lines = [line for word in words for line in (_lines_on_stdin() if word == "-" else [word])]
    lines = list(filter(str.strip, lines))
    if live := _live_source(lines):
        return live
    sources: dict[str, Source] = {}
    names = UniqueNames()
    for path, name in chain.from_iterable(map(_expand, lines)):
        if (key := os.path.abspath(path)) not in sources:
            sources[key] = Source(path, names.take(Path(name.parent, name.stem)))
    if not any(os.path.isfile(source.path) for source in sources.values()):
        raise UsageError(f"Found no images at {listing(words)}. Name images, videos or a folder.")
    return list(sources.values())


def _live_source(lines: list[str]) -> LiveSource | None:
    for line in filter(is_live, lines):
        if os.path.isfile(line) or os.path.isdir(line):
            continue
        if is_image(name := redact_url(line)):
            raise UsageError(f"{name} is a photo on a server. Download it, and name the file.")
        if len(lines) > 1:
            raise UsageError(f"{name} may have no end, so it needs a command of its own.")
        return LiveSource(line)
    return None


def _lines_on_stdin() -> list[str]:
    """A file's name need not be UTF-8, so other bytes are kept as the file system takes them."""
    text, _ = webencodings.decode(sys.stdin.buffer.read(), "utf-8", errors="surrogateescape")
    return text.splitlines()


def media_in(folder: Path) -> list[Path]:
    """The images and videos in a folder and its subfolders."""
    return list(map(Path, filter(_is_media, walk(folder))))


def _is_media(file: str) -> bool:
    return is_image(file) or is_video(file)


def _expand(word: str) -> Iterator[tuple[Path, Path]]:
    """Each file that a word stands for, with its name under the folder that was given."""
    path = Path(word if os.path.exists(word) else word.strip())
    if os.path.isdir(path):
        yield from ((file, file.relative_to(path)) for file in media_in(path))
    elif not os.path.lexists(path) and (matches := sorted(glob.glob(word, recursive=True))):  # noqa: PTH207
        for match in matches:
            if _is_media(match) or os.path.isdir(match):
                yield from _expand(match)
    else:
        yield path, Path(path.name)


def frames_of(
    sources: list[Source],
    max_pixels: int,
    value_range: ValueRange,
    threads: int,
    wanted: FrameRange,
) -> Generator[Frame | FileError]:
    """Each frame, or what is wrong with its file. Images are decoded in so many threads."""

    def still(numbered: tuple[int, Source]) -> Frame | FileError:
        done, source = numbered
        try:
            warn_of_pages(source.path, max_pixels)
            pixels = read_image(source.path, max_pixels, value_range)
        except FileError as error:
            return error
        return Frame(str(source.path), source.name, pixels, progress=(done + 1) / len(sources))

    def video(done: int, source: Source) -> Iterator[Frame | FileError]:
        try:
            for frame in read_video(source.path, max_pixels, wanted):
                progress = None if frame.share is None else (done + frame.share) / len(sources)
                yield _as_frame(frame, str(source.path), source.name, progress)
        except FileError as error:
            yield error

    for are_videos, group in groupby(enumerate(sources), lambda numbered: numbered[1].is_video):
        if are_videos:
            frames = chain.from_iterable(starmap(video, group))
            yield from read_ahead(frames, threads, _bytes_of)
        else:
            yield from prefetched(still, group, threads)


def live_frames(
    source: LiveSource, max_pixels: int, wanted: FrameRange, stop: Event
) -> Generator[Frame | FileError]:
    """The newest frame each time that one is asked for, or at the end what went wrong."""
    try:
        for frame in read_live(source.word, max_pixels, wanted, stop):
            yield _as_frame(frame, redact_url(source.word), source.name, frame.share)
    except FileError as error:
        yield error


def _as_frame(frame: VideoFrame, origin: str, name: Path, progress: float | None) -> Frame:
    return Frame(origin, name, frame.pixels, frame.number, frame.seconds, frame.playback, progress)


def _bytes_of(frame: Frame | FileError) -> int:
    return frame.pixels.nbytes if isinstance(frame, Frame) else 0
