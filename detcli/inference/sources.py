"""From the words after `predict` to files, and from those to frames."""

import glob
import os
import sys
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, starmap
from pathlib import Path
from typing import NamedTuple

import webencodings

from detcli.datasets.folder import is_image, walk
from detcli.errors import UsageError, listing
from detcli.inference.prefetch import prefetched, read_ahead
from detcli.media.images import ValueRange, read_image, warn_of_pages
from detcli.media.video import VIDEO_SUFFIXES, read_video
from detcli.naming import UniqueNames
from detcli.parsing import FileError
from detcli.results.writers import Frame


class Source(NamedTuple):
    """An image or a video to predict on."""

    path: Path
    name: Path  # for its outputs, which mirror the folder that was given; it has no suffix

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


def find_sources(words: Sequence[str]) -> list[Source]:
    """A missing file among others is kept, so that it is reported while the others are done."""
    # `predict images PATH...` reads as a subcommand, so that word is skipped unless it is a path.
    if len(words) > 1 and words[0] == "images" and not Path("images").exists():
        words = words[1:]
    sources: dict[str, Source] = {}
    names = UniqueNames()
    for word in words:
        for line in filter(str.strip, _lines_on_stdin() if word == "-" else [word]):
            for path, name in _expand(line):
                if (key := os.path.abspath(path)) not in sources:
                    sources[key] = Source(path, names.take(Path(name.parent, name.stem)))
    if not any(os.path.isfile(source.path) for source in sources.values()):
        raise UsageError(f"Found no images at {listing(words)}. Name images, videos or a folder.")
    return list(sources.values())


def _lines_on_stdin() -> list[str]:
    """A file's name need not be UTF-8, so other bytes are kept as the file system takes them."""
    text, _ = webencodings.decode(sys.stdin.buffer.read(), "utf-8", errors="surrogateescape")
    return text.splitlines()


def _is_media(file: str) -> bool:
    return is_image(file) or file.lower().endswith(VIDEO_SUFFIXES)


def _expand(word: str) -> Iterator[tuple[Path, Path]]:
    """Each file that a word stands for, with its name under the folder that was given."""
    path = Path(word if os.path.exists(word) else word.strip())
    if os.path.isdir(path):
        files = map(Path, filter(_is_media, walk(path)))
        yield from ((file, file.relative_to(path)) for file in files)
    elif not os.path.lexists(path) and (matches := sorted(glob.glob(word, recursive=True))):  # noqa: PTH207
        for match in matches:
            if _is_media(match) or os.path.isdir(match):
                yield from _expand(match)
    else:
        yield path, Path(path.name)


def frames_of(
    sources: list[Source], max_pixels: int, value_range: ValueRange, threads: int
) -> Iterator[Frame | FileError]:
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
            for frame in read_video(source.path, max_pixels):
                yield Frame(
                    str(source.path),
                    source.name,
                    frame.pixels,
                    number=frame.number,
                    seconds=frame.seconds,
                    rate=frame.rate,
                    progress=(done + frame.share) / len(sources),
                )
        except FileError as error:
            yield error

    for is_video, group in groupby(enumerate(sources), lambda numbered: numbered[1].is_video):
        if is_video:
            frames = chain.from_iterable(starmap(video, group))
            yield from read_ahead(frames, threads, _bytes_of)
        else:
            yield from prefetched(still, group, threads)


def _bytes_of(frame: Frame | FileError) -> int:
    return frame.pixels.nbytes if isinstance(frame, Frame) else 0
