"""Writing that loses nothing: a file is replaced whole, or not at all."""

import errno
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detcli.errors import DetcliError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_WINDOWS_FILE_IN_USE = (5, 32)  # ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION
SECONDS_FOR_READERS = 30.0


class WriteError(DetcliError):
    """A file could not be written. `errno` is the system's reason."""

    errno: int | None = None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure of the file system inside the block into an error that names `path`."""
    try:
        yield
    except OSError as error:
        remedy = "Free some space" if error.errno in _NO_ROOM else "Check the path and its rights"
        failure = WriteError(
            f"Could not write {path}: {error.strerror or error}. {remedy}, or write elsewhere."
        )
        failure.errno = error.errno
        raise failure from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` in one step if the block ends without error."""
    # The name is fixed, so that the next save reuses what a killed one left behind, and short, so
    # that it fits wherever the file's own name does.
    scratch = path.with_name(f".partial-{zlib.crc32(os.fsencode(path.name)):08x}{path.suffix}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            _replace_when_free(scratch, path)
        finally:
            scratch.unlink(missing_ok=True)


def _replace_when_free(scratch: Path, path: Path) -> None:
    """Replace `path`, and on Windows wait while a reader, such as a virus scanner, holds it."""
    deadline = time.monotonic() + SECONDS_FOR_READERS
    while True:
        try:
            scratch.replace(path)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _WINDOWS_FILE_IN_USE:
                raise
            if time.monotonic() > deadline:
                raise WriteError(
                    f"Could not replace {path}: another program has it open, or it is read-only. "
                    "Close that program, and try again."
                ) from error
            time.sleep(0.05)
        else:
            return


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
