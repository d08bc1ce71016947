"""Taking a run folder, and writing down what the run is."""

import json
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version

import filelock

from detcli.config.loader import dump_config
from detcli.config.schema import Config
from detcli.errors import UsageError
from detcli.files import write_atomically
from detcli.parsing import read_json
from detcli.results.runs import RunFolder
from detcli.training.processes import Processes

FORMAT_VERSION = 1


@contextmanager
def locked(run: RunFolder) -> Iterator[None]:
    """The system frees the lock when its process ends, however it ends."""
    lock = filelock.FileLock(run.path / ".lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise UsageError(
            f"Another trainer is using {run.path}. Wait for it, or choose another folder."
        ) from error
    try:
        yield
    finally:
        lock.release()


def forget_earlier_run(run: RunFolder) -> None:
    """For --force. Only a run's own files go, and the state first, so that none is resumed."""
    for file in (run.state, run.best, run.last, run.metrics, run.curves, run.record, run.config):
        file.unlink(missing_ok=True)


def write_config(run: RunFolder, config: Config) -> None:
    write_atomically(run.config, dump_config(config, run.path))


def record_start(run: RunFolder, config: Config, step: int, processes: Processes) -> None:
    """Add this start to `run.json`."""
    start = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "step": step,
        "command": sys.argv,
        "seed": config.train.seed,
        "device": str(processes.device),
        "processes": processes.count,
        "versions": {
            "python": platform.python_version(),
            **{package: version(package) for package in ("detcli", "torch", "numpy")},
        },
    }
    earlier = read_json(run.record)["starts"] if run.record.exists() else []
    record = {"format_version": FORMAT_VERSION, "starts": [*earlier, start]}
    write_atomically(run.record, json.dumps(record, indent=2) + "\n")
