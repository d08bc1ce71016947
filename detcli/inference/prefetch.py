"""Working ahead in threads, while the network runs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat, takewhile
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetched(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int = 0
) -> Iterator[Result]:
    """`map(work, items)`, in so many threads, or with 0 in this one.

    Only a few results are held before they are wanted: `ahead`, or one for each thread.
    """
    if not threads:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > max(ahead, threads):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(items: Iterator[Item], ahead: int) -> Iterator[Item]:
    """The items, none of them None, of an iterator that runs in a thread."""
    results = prefetched(lambda _: next(items, None), repeat(None), 1, ahead)
    return takewhile(lambda item: item is not None, results)  # type: ignore[arg-type]
