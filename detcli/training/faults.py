"""What ends a run early: a signal, a loss that is not finite, or a lack of memory."""

import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from detcli.errors import DetcliError, listing


def resume_command(folder: Path) -> str:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["detcli", "train", "--resume", str(folder)])


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into an event, so that the step can end and be saved."""
    requested = threading.Event()

    def request(number: int, _: object) -> None:
        # A second Ctrl-C does not wait. Under torchrun, though, a single one arrives twice.
        if requested.is_set() and number == signal.SIGINT and "LOCAL_RANK" not in os.environ:
            raise KeyboardInterrupt
        requested.set()

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    handlers = {number: signal.signal(number, request) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def not_finite(step: int, images: Iterable[Path], folder: Path) -> DetcliError:
    return DetcliError(
        f"The loss or its gradient is not finite at step {step}, on {listing(images, 16)}. The "
        f"last checkpoint is kept. Try `{resume_command(folder)}` with a lower "
        "--set train.learning_rate=..., a longer train.warmup, a lower train.clip_norm or "
        "train.precision=float32, and check those images' labels."
    )


@contextmanager
def explaining_memory(folder: Path) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Only CUDA's allocator has an error type of its own.
        known = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
        if not isinstance(error, MemoryError) and not any(words in str(error) for words in known):
            raise
        raise DetcliError(
            f"Training ran out of memory. Try `{resume_command(folder)}` with a higher "
            "--set train.accumulate=..., which keeps the batch, or start again with a lower "
            "train.batch_size or model.input.size."
        ) from error
