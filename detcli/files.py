"""Writing that loses nothing: atomic files, and folders that are never taken over silently."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detcli.errors import DetcliError, UsageError

RUNS = Path("runs")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` in one step if the block ends without error."""
    # A fixed name, so that the next save reuses what a killed one left behind.
    scratch = path.with_name(f".partial-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise DetcliError(
            f"Could not write {path}: {error.strerror or error}. Any earlier version is intact; "
            "free some space or choose another folder."
        ) from error


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def refuse_to_overwrite(path: Path, force: bool) -> None:
    """Stop if `path` is a file, or a folder with something in it besides hidden files."""
    if not force and (path.is_file() or any(path.glob("[!.]*"))):
        raise UsageError(f"{path} already exists. Choose another path, or pass --force.")


def output_folder(chosen: Path | None, prefix: str, force: bool) -> Path:
    """Create the folder that the user chose, or else a new one such as `runs/train-3`."""
    if chosen is not None:
        if chosen.is_file():
            raise UsageError(f"{chosen} is a file. Name a folder for the output.")
        refuse_to_overwrite(chosen, force)
        chosen.mkdir(parents=True, exist_ok=True)
        return chosen
    taken = [path.name.removeprefix(f"{prefix}-") for path in RUNS.glob(f"{prefix}-*")]
    numbers = itertools.count(max((int(n) for n in taken if n.isdecimal()), default=0) + 1)
    while True:
        folder = RUNS / f"{prefix}-{next(numbers)}"
        try:
            folder.mkdir(parents=True)
        except FileExistsError:  # Another process was quicker.
            continue
        return folder


class UniqueNames:
    """Hands out paths that differ even on a file system that ignores case."""

    def __init__(self) -> None:
        self._owners: dict[str, object] = {}

    def take(self, wanted: Path, owner: object = None) -> Path:
        """`wanted`, or that with a number added. An `owner` that asks again gets the same."""
        owner = owner or object()
        for number in itertools.count(1):
            path = wanted.with_name(f"{wanted.name}-{number}") if number > 1 else wanted
            if self._owners.setdefault(str(path).casefold(), owner) == owner:
                break
        return path


def refuse_to_write_into(dataset: Path, path: Path) -> None:
    if path.resolve().is_relative_to(dataset.resolve()):
        raise UsageError(f"{path} is inside the dataset {dataset}. Choose a place outside it.")
