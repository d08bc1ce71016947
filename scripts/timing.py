"""Timing for the benchmarks. Rivals take turns, so that a change in the machine hits all alike."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch


def in_turns(
    rivals: Sequence[Callable[[], object]], rounds: int = 7, least_seconds: float = 0.02
) -> list[float]:
    """The median seconds of a call to each. Quick calls are timed in groups."""
    repeats = [max(int(least_seconds / _seconds(rival, 1)), 1) for rival in rivals]
    times = [[_seconds(*pair) for pair in zip(rivals, repeats, strict=True)] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def _seconds(call: Callable[[], object], repeats: int) -> float:
    began = time.perf_counter()
    for _ in range(repeats):
        call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / repeats
