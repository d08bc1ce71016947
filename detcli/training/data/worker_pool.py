"""The trainer's side of the loader workers: starting them, waiting for them, and ending them."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import Event
from typing import Any, Generic, NamedTuple, TypeVar

from detcli.errors import DetcliError
from detcli.runtime.signals import STOP_SIGNALS
from detcli.training.data import worker

log = logging.getLogger(__name__)

Result = TypeVar("Result")

# A batch takes well under a second. These leave room for a network disk that stalls.
SECONDS_UNTIL_WARNING, SECONDS_UNTIL_STUCK = 30.0, 300.0
_SECONDS_BETWEEN_LOOKS = 0.1
_WITHOUT_WORKERS = "If it happens again, pass --set train.workers=0."


class _Pending(NamedTuple):
    """A worker, and the thread's read of its next result."""

    process: subprocess.Popen[bytes]
    result: Future[Any]


class WorkerPool(Generic[Result]):
    """Gives `finish(job(step))` for one step after another, from `first_step` on.

    The workers take the steps in turn, and run `job`. `finish` runs in a thread of this process.
    """

    def __init__(
        self,
        job: Callable[[int], Any],
        finish: Callable[[Any], Result],
        first_step: int,
        count: int,
    ) -> None:
        self._finish, self._threads = finish, ThreadPoolExecutor(count)
        self._pending: deque[_Pending] = deque()
        # The workers find the same modules as this process, and each keeps to one thread.
        settings = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        settings |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with worker.share(job) as shared:
            for step in range(first_step, first_step + count):
                with _stop_signals_blocked():
                    process = subprocess.Popen(
                        [sys.executable, "-P", "-m", worker.__name__, str(step), str(count)],
                        stdin=shared,
                        stdout=subprocess.PIPE,
                        env=os.environ | settings,
                        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                    )
                self._read_next(process)

    @property
    def process_ids(self) -> list[int]:
        return [pending.process.pid for pending in self._pending]

    def next(self, stop: Event) -> Result | None:
        """The next step's result, or None if `stop` is set before it comes."""
        process, result = self._pending[0]
        began, has_warned = time.monotonic(), False
        while not wait([result], _SECONDS_BETWEEN_LOOKS).done:
            if stop.is_set():
                return None
            waited = time.monotonic() - began
            silent = f"The loader worker {process.pid} has sent no data for {waited:.0f} seconds"
            if waited > SECONDS_UNTIL_STUCK:
                raise DetcliError(f"{silent}, and is stuck. Check the disk. {_WITHOUT_WORKERS}")
            if waited > SECONDS_UNTIL_WARNING and not has_warned:
                has_warned = True
                log.warning("%s, and may be stuck. Ctrl-C saves the run and stops.", silent)
        finished = result.result()
        self._pending.popleft()
        self._read_next(process)
        return finished

    def close(self) -> None:
        """The workers hold nothing that needs saving, so they are simply killed."""
        for process, _ in self._pending:
            process.kill()
        self._threads.shutdown()
        for process, _ in self._pending:
            process.communicate()

    def _read_next(self, process: subprocess.Popen[bytes]) -> None:
        self._pending.append(_Pending(process, self._threads.submit(self._read, process)))

    def _read(self, process: subprocess.Popen[bytes]) -> Result:
        assert process.stdout
        try:
            result = pickle.load(process.stdout)
        except (EOFError, pickle.UnpicklingError) as error:
            raise DetcliError(
                f"The loader worker {process.pid} ended with the code {process.wait()}. The system "
                f"may have run out of memory. {_WITHOUT_WORKERS}"
            ) from error
        if isinstance(result, Exception):
            raise result
        return self._finish(result)


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """A worker started in the block never gets these signals.

    Terminals and schedulers signal every process of a job, and it is for the trainer to stop.
    """
    if sys.platform == "win32":  # There a process group of its own does the same.
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
