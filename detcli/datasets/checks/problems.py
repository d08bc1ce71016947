"""What is wrong with a dataset, collected in one place and reported once per kind."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from detcli.errors import FileError, UsageError

log = logging.getLogger(__name__)

# What Python raises when a value in a label file has the wrong type or is absent.
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)
# These ask nothing of the user, so only `data check` shows them.
_HARMLESS = ("unused-parent-category",)


class Problem(NamedTuple):
    """One finding. `code` names its kind, and `message` goes on from the file's name."""

    severity: Literal["error", "warning"]
    code: str
    file: str
    message: str


class Problems:
    """Collects the findings while a dataset is read, so that the user hears of all at once."""

    def __init__(self) -> None:
        # A dict keeps the order, and forgets the repeats that overlapping splits bring.
        self._found: dict[Problem, None] = {}

    def __iter__(self) -> Iterator[Problem]:
        return iter(self._found)

    @property
    def has_errors(self) -> bool:
        return any(problem.severity == "error" for problem in self)

    def warn(self, code: str, file: Path | str, message: str) -> None:
        self._found[Problem("warning", code, str(file), message)] = None

    def fail(self, code: str, file: Path | str, message: str) -> None:
        self._found[Problem("error", code, str(file), message)] = None

    @contextmanager
    def reading(self, file: Path) -> Iterator[None]:
        """Record a fault that ends the block as an error of `file`, so the rest is read too."""
        try:
            yield
        except FileError as error:
            self.fail(error.code, error.file, error.cause)
        except MALFORMED as error:
            self.fail("malformed-labels", file, malformed("an entry", error))

    def summary(self, severity: str, examples: int, without: Collection[str] = ()) -> list[str]:
        """Write a paragraph for each kind of problem: how many there are, and the first few."""
        kinds: dict[str, list[Problem]] = {}
        for problem in self:
            if problem.severity == severity and problem.code not in without:
                kinds.setdefault(problem.code, []).append(problem)
        paragraphs = []
        for code, found in kinds.items():
            lines = [f"{problem.file}: {problem.message}" for problem in found[:examples]]
            if len(found) > examples:
                lines.append(f"and {len(found) - examples} more")
            heading = [f"{code}, {len(found)} times:"] if len(found) > 1 else []
            paragraphs.append("\n  ".join(heading + lines))
        return paragraphs

    def report(self) -> None:
        """Log the warnings, and stop if there are errors."""
        for paragraph in self.summary("warning", examples=2, without=_HARMLESS):
            log.warning("%s", paragraph)
        if self.has_errors:
            raise UsageError("\n".join(self.summary("error", examples=3)))


@contextmanager
def parsing(file: Path, what: str) -> Iterator[None]:
    """Turn a wrong or absent value in the block into an error that names `what` in `file`."""
    try:
        yield
    except MALFORMED as error:
        raise FileError(file, malformed(what, error), "malformed-labels") from error


def malformed(what: str, error: Exception) -> str:
    """Say what is wrong with an entry of a file, and what to do about it."""
    if isinstance(error, KeyError):
        return f"{what} lacks {error}. Add it, or export the labels again."
    return f"{what} is malformed ({error}). Correct it, or export the labels again."
