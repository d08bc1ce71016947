"""The package's log messages, on stderr."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _Handler(logging.Handler):
    """Prints log records on stderr, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = f"{record.levelname.title()}: " if record.levelno >= logging.WARNING else ""
        message = record.getMessage().encode(errors="backslashreplace").decode()
        tqdm.write(prefix + message, sys.stderr)  # It keeps a bar from being torn.


@contextmanager
def show_logs() -> Iterator[None]:
    """Show the package's messages for as long as a command runs."""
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
