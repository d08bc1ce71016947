"""Turning tifffile's exceptions, and the complaints that it only logs, into one clear error."""

import logging
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from detcli.errors import FileError

# After these, tifffile goes on with fewer pages, or with zeros. Its other complaints are about
# tags that have no bearing on the pixels, which many microscopes get wrong.
_LOST_PAGES = re.compile(
    r"invalid page offset|corrupted (tag list of page|file)|(series|MMStack) (is missing|failed)"
)
_complaints: ContextVar[list[str] | None] = ContextVar("complaints", default=None)


def _keep_complaint(record: logging.LogRecord) -> bool:
    """Take the records of our own calls. Those of the rest of a user's program pass."""
    complaints = _complaints.get()
    if complaints is not None:
        complaints.append(record.getMessage())
    return complaints is None


logging.getLogger("tifffile").addFilter(_keep_complaint)


@contextmanager
def reading_tiff(name: Path) -> Iterator[None]:
    """A fault of the file that shows inside the block becomes an error that calls it `name`."""
    complaints: list[str] = []
    token = _complaints.set(complaints)
    try:
        yield
        if lost := next(filter(_LOST_PAGES.search, complaints), None):
            raise ValueError(re.sub(r"<.*?> ", "", lost))
    except NotImplementedError as error:
        cause = f"is a kind of TIFF that cannot be decoded ({error}). Save it again, with LZW."
        raise FileError(name, cause, "unsupported-image") from error
    except PermissionError as error:
        raise FileError(name, f"cannot be read ({error.strerror}). Check the path.") from error
    # The codecs raise kinds of `RuntimeError`.
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        ArithmeticError,
        RuntimeError,
        struct.error,
    ) as error:
        cause = f"is truncated or damaged ({error}). Copy the image again."
        raise FileError(name, cause, "damaged-image") from error
    finally:
        _complaints.reset(token)
