"""Decoding ahead, while the network runs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat, takewhile
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_AHEAD = 2


def prefetched(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int = _AHEAD
) -> Iterator[Result]:
    """`map(work, items)` in threads, holding only a few results that are not yet wanted."""
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > _AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The items, none of them None, of an iterator that runs in a thread."""
    results = prefetched(lambda _: next(items, None), repeat(None), threads=1)
    return takewhile(lambda item: item is not None, results)  # type: ignore[arg-type]
