"""What the terminal shows: messages on stderr, and tables on stdout."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = f"{record.levelname.title()}: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), sys.stderr)  # It keeps a bar from being torn.


@contextmanager
def show_logs() -> Iterator[None]:
    logger, handler = logging.getLogger("detcli"), _Handler()
    level = logger.level
    # Of a job's processes, which all say the same, the first speaks.
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """The first column is flush left, and the others flush right. None is a dash."""
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for name, *values in cells:
        rest = (value.rjust(width) for value, width in zip(values, widths[1:], strict=True))
        click.echo("  ".join([name.ljust(widths[0]), *rest]).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return "-" if value is None else "".join(c if c.isprintable() else " " for c in str(value))
