"""What resuming checks before it writes anything, and what it mends."""

import logging
from collections.abc import Sequence

from detcli.config.loader import Settings
from detcli.datasets.splits.build import TrainingSets
from detcli.datasets.splits.record import DataRecord
from detcli.errors import UsageError, join_names
from detcli.io.text import read_yaml
from detcli.models.checkpoint.model_file import is_model_file
from detcli.runs.folder import RunFolder
from detcli.training.checkpoint.state import TrainState

log = logging.getLogger(__name__)

# These shape the stored state, so a run that has one cannot change them.
_FIXED_SETTINGS = ("model", "train.optimizer", "train.init", "train.folds")


def check_resumable(run: RunFolder, settings: Settings) -> None:
    """A run with no state starts again from its config, but only if that overwrites no work."""
    if not run.config.is_file():
        raise UsageError(f"{run.path} has no {run.config.name}. Give --resume a run's folder.")
    starts = run.read_record()["starts"]
    fixed = [key for key in settings if key.startswith(_FIXED_SETTINGS)]
    if fixed and (run.state.exists() or run.folds()):
        raise UsageError(
            f"{fixed[0]} cannot change in the middle of a run. Start a new one from this "
            f"with --init {run.path}."
        )
    if run.state.exists():
        return
    if run.model() or any("bbox" in row and row["step"] for row in run.read_metrics()):
        raise UsageError(
            f"{run.state} is missing, so the run cannot go on, and starting again would overwrite "
            f"its results. Restore the file, or train on from its model: detcli train --config "
            f"{run.config} --init {run.path}"
        )
    if not starts and "version" not in (read_yaml(run.config) or ()):
        raise UsageError(
            f"{run.config} was not written by a run, and resuming would overwrite it. To train by "
            f"it, pass --config {run.config}."
        )


def check_same_classes(run: RunFolder, state: TrainState, classes: Sequence[str]) -> None:
    if state.classes != list(classes):
        raise UsageError(
            f"The dataset's classes have changed from {join_names(state.classes)} to "
            f"{join_names(classes)}. Start a new run from this one with --init {run.path}."
        )


def check_same_images(run: RunFolder, record: DataRecord, sets: TrainingSets, force: bool) -> None:
    """Stop if images or labels differ from the run's record of them. With `force`, only warn."""
    changes = record.changes(sets.train, sets.val) if record.rows else {}
    if not changes:
        return
    found = "; ".join(f"{kind}: {join_names(names, 3)}" for kind, names in changes.items())
    message = f"The dataset has changed since {run.path} was saved ({found})."
    if not record.is_comparable(sets.record):
        message += " Its files may only be read more correctly now. See the changelog."
    elif not force:
        raise UsageError(f"{message} Restore it, or pass --force to go on with it as it is.")
    log.warning("%s", message)


def has_lost_best_model(run: RunFolder, state: TrainState) -> bool:
    """Whether the run has had a best model, and its file is now missing or damaged."""
    had_one = state.best is not None or state.validated_progress >= 1
    return had_one and not is_model_file(run.best)


def best_is_current(run: RunFolder, state: TrainState) -> bool:
    """Whether the saved weights are the ones that validated best. Says what follows from that."""
    best_step = state.step if state.best is None else run.kept_step()
    if best_step == state.step:
        log.warning("%s was missing or damaged, and has been restored.", run.best)
    else:
        log.warning(
            "%s is missing or damaged, and cannot be restored: the checkpoint is from a later "
            "step. The model of step %d takes its place.",
            run.best,
            state.step,
        )
    return best_step == state.step


def say_how_to_go_on(run: RunFolder, step: int, progress: float) -> None:
    if progress < 1:
        log.info(
            "%s stopped early at step %d, as validation had stopped improving. To train on, pass "
            "--set train.patience=null, or a new length such as --set train.steps=%d.",
            run.path,
            step,
            2 * round(step / progress),
        )
    else:
        log.info(
            "%s is already finished, at step %d. To train on, give a greater length, such as "
            "--set train.steps=%d.",
            run.path,
            step,
            2 * step,
        )
