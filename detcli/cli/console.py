"""Standard output: tables, and pipes that may close early."""

import errno
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

import click

from detcli.errors import DetcliError

_STDOUT = 1


class _Pipe(io.FileIO):
    """Standard output or error. Once nobody reads it, what is written to it is dropped."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            # A closed pipe is EPIPE, or on Windows EINVAL. A closed terminal is EIO.
            if error.errno in (errno.EPIPE, errno.EINVAL, errno.EIO):
                return len(content)
            if self.fileno() == _STDOUT:
                # Otherwise Python would try again at exit, and fail with a code of its own.
                os.dup2(os.open(os.devnull, os.O_WRONLY), _STDOUT)
                raise DetcliError(
                    f"Could not write the standard output: {error.strerror}."
                ) from error
            return len(content)  # A log that is full is no reason to lose the work.


def ignore_broken_pipes() -> None:
    """Let a command finish its files after `| head` has left, or its terminal has closed."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        # A console on Windows is not a plain file, and cannot be closed under the command.
        if isinstance(stream, io.TextIOWrapper) and not (os.name == "nt" and stream.isatty()):
            pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
            # Not every encoding can hold every name.
            text = io.TextIOWrapper(pipe, stream.encoding, "backslashreplace", line_buffering=True)
            setattr(sys, name, text)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Print aligned columns: the first flush left, the others flush right. None is a dash."""
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for name, *values in cells:
        rest = (value.rjust(width) for value, width in zip(values, widths[1:], strict=True))
        click.echo("  ".join([name.ljust(widths[0]), *rest]).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return "-" if value is None else "".join(c if c.isprintable() else " " for c in str(value))
