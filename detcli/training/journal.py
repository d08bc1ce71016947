"""The figures of a run as they come: `metrics.jsonl`, the plot, and TensorBoard."""

import json
import os
from typing import Any

from detcli.errors import DetcliError, UsageError
from detcli.results.curves import plot_run
from detcli.results.runs import RunFolder
from detcli.training.state import State


class Journal:
    """Every process has one, and only that of the first `writes`."""

    def __init__(self, run: RunFolder, state: State, tensorboard: bool, writes: bool) -> None:
        self._run, self._writes, self.size = run, writes, 0
        self._board = _open_tensorboard(run, state.step) if tensorboard and writes else None
        if writes:
            # Later lines are from steps that a crash lost, and that will be run again.
            run.metrics.touch()
            self.size = run.metrics.read_bytes()[: state.metrics_bytes].rfind(b"\n") + 1
            os.truncate(run.metrics, self.size)

    def write(self, row: dict[str, Any]) -> None:
        if not self._writes:
            return
        try:
            with self._run.metrics.open("ab") as file:
                self.size += file.write(json.dumps(row).encode() + b"\n")
        except OSError as error:
            raise DetcliError(
                f"Could not write {self._run.metrics}: {error.strerror}. The last checkpoint is "
                "intact; free some space and resume."
            ) from error
        if self._board:
            for group, values in row.items():
                for name, value in values.items() if isinstance(values, dict) else [("", values)]:
                    if isinstance(value, float):
                        self._board.add_scalar(f"{group}/{name}".strip("/"), value, row["step"])

    def plot(self) -> None:
        if self._writes:
            plot_run(self._run.read_metrics(), self._run.curves)

    def close(self) -> None:
        if self._board:
            self._board.close()


def _open_tensorboard(run: RunFolder, step: int) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise UsageError("train.tensorboard needs an extra: pip install tensorboard.") from error
    return SummaryWriter(str(run.path / "tensorboard"), purge_step=step + 1)
