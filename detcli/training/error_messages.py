"""What to tell the user when a fault ends a run early."""

import os
import shlex
import subprocess
from collections.abc import Iterable
from pathlib import Path

from detcli.errors import DetcliError, join_names
from detcli.runs.folder import RunFolder


def resume_command(folder: Path) -> str:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["detcli", "train", "--resume", str(RunFolder(folder).outer.path)])


def stopped(step: int, folder: Path) -> str:
    run = RunFolder(folder)
    if not step and not run.outer.folds():
        return "Stopped before the first step."
    fold = f" of {folder.name}" if run.is_fold else ""
    return f"Stopped and saved at step {step}{fold}. To go on: {resume_command(folder)}"


def not_finite(step: int, images: Iterable[Path], saved_in: Path | None) -> DetcliError:
    """`saved_in` is the run's folder, if it has a checkpoint."""
    return DetcliError(
        f"The loss or its gradient is not finite at step {step}, on {join_names(images, 16)}. "
        f"{_try_again(saved_in)} with a lower --set train.learning_rate=..., a longer "
        "train.warmup, a lower train.clip_norm or train.precision=float32, and check those images' "
        "labels."
    )


def out_of_memory(saved_in: Path | None) -> DetcliError:
    return DetcliError(
        f"Training ran out of memory. {_try_again(saved_in)} with a higher "
        "--set train.accumulate=..., which keeps the batch, or start again with a lower "
        "train.batch_size or model.input.size."
    )


def _try_again(saved_in: Path | None) -> str:
    if saved_in is None:
        return "Nothing had been saved yet. Try the command again"
    return f"The last checkpoint is kept. Try `{resume_command(saved_in)}`"
