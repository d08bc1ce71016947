"""Progress on stderr: a bar on a terminal, and sparse plain lines in a log."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)
Item = TypeVar("Item")

SECONDS_BETWEEN_LINES = 15
_BAR = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
_NO_BAR = "{desc} {elapsed}{postfix}"


class Progress:
    """Shows the share of a job that is done, and the time left. Quick jobs show nothing."""

    def __init__(self, title: str, share: float = 0.0) -> None:
        self._title = title
        self._first_share = share
        self._started = self._last_line = time.monotonic()
        self._bar = tqdm(
            desc=title,
            total=1.0,
            initial=share,
            bar_format=_BAR,
            delay=1,
            leave=False,
            miniters=0,
            smoothing=0.05,
            disable=not (sys.stderr.isatty() and log.isEnabledFor(logging.INFO)),
        )

    def show(self, share: float | None, note: str = "") -> None:
        """Show the `share` done. A job with no end, such as a camera's, shows only its note."""
        now = time.monotonic()
        is_line_due = now - self._last_line >= SECONDS_BETWEEN_LINES
        if not self._bar.disable:
            self._bar.bar_format = _NO_BAR if share is None else _BAR
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(0 if share is None else min(share, 1.0) - self._bar.n)
        elif is_line_due and (share is None or self._first_share < share < 1):
            self._last_line = now
            if share is None:
                log.info("%s, %s", self._title, note)
            else:
                seconds = (now - self._started) * (1 - share) / (share - self._first_share)
                left = tqdm.format_interval(seconds)
                log.info("%s %.0f%%, %s left, %s", self._title, 100 * share, left, note)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()


def with_progress(items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
    """Yield `items`, of which there are `total`, and show the progress."""
    stride = max(1, total // 1000)
    with Progress(title) as progress:
        for done, item in enumerate(items, start=1):
            yield item
            if done % stride == 0:
                progress.show(done / max(total, done), f"{done}/{total}")
