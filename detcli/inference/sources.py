"""From the words after `predict` to files."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from detcli.data.folder import is_image, walk
from detcli.errors import UsageError, listing


class Source(NamedTuple):
    path: Path
    name: Path  # under the folder that was given, if one was; the output mirrors it


def find_sources(words: Sequence[str]) -> list[Source]:
    """A missing file among others is kept, so that it is reported while the others are done."""
    if len(words) > 1 and words[0] == "images" and not Path("images").exists():
        words = words[1:]
    sources: dict[str, Source] = {}
    for word in words:
        for source in _expand(word):
            sources.setdefault(os.path.abspath(source.path), source)  # noqa: PTH100
    if not any(source.path.is_file() for source in sources.values()):
        raise UsageError(f"Found no images at {listing(words)}. Name image files, or their folder.")
    return list(sources.values())


def _expand(word: str) -> Iterator[Source]:
    path = Path(word)
    if path.is_dir():
        files = (Path(file) for file in walk(path) if is_image(file))
        yield from (Source(file, file.relative_to(path)) for file in files)
    elif not path.exists() and (matches := sorted(glob.glob(word, recursive=True))):  # noqa: PTH207
        for match in matches:
            if is_image(match) or Path(match).is_dir():
                yield from _expand(match)
    else:
        yield Source(path, Path(path.name))
