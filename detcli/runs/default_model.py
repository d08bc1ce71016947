"""Finding the model that a user means: a file, a run folder's, or the last training's."""

import logging
import os
from pathlib import Path

from detcli.errors import UsageError
from detcli.io.cache import cache_folder, fingerprint
from detcli.io.paths import RUNS
from detcli.runs.folder import RunFolder

log = logging.getLogger(__name__)


def find_model(given: Path | None) -> Path:
    """The model file for a file, a run folder, or with neither the last training."""
    if given is None:
        given = _last_training().path
    elif given.is_file():
        return given
    if not given.is_dir():
        raise UsageError(f"{given} does not exist. Give --model a model file or a run folder.")
    model = RunFolder(given).model()
    if model is None:
        raise UsageError(
            f"{given} holds no model. Name a model file, or a folder of `detcli train`."
        )
    log.info("Model: %s", model)
    return model


def remember_training(run: RunFolder) -> None:
    """Note a run that was started from the current folder, so that it is found wherever it is."""
    try:
        _notes().parent.mkdir(parents=True, exist_ok=True)
        with _notes().open("ab") as notes:
            notes.write(os.fsencode(run.path) + b"\0")
    except OSError as error:
        log.warning("%s. Later commands need --model %s to find this run.", error, run.path)


def _notes() -> Path:
    """The file that lists the runs started from the current folder. No path holds a NUL."""
    return cache_folder() / "trainings" / fingerprint([], os.path.realpath(os.curdir))


def _last_training() -> RunFolder:
    """The run that was saved last, of those with a validated model if there are any."""
    noted = _notes().read_bytes().split(b"\0")[:-1] if os.path.isfile(_notes()) else []
    # The notes are lost with the cache, or when the project moves. Most runs are found without.
    beside = [path for path in Path().iterdir() if os.path.isfile(RunFolder(path).record)]
    paths = [*RUNS.glob("**/"), *beside, *(Path(os.fsdecode(path)) for path in noted)]
    runs = [run for run in map(RunFolder, paths) if run.model() and not run.is_fold]
    if not runs:
        raise UsageError(f"No model was given, and {RUNS}/ holds none. Pass --model, or train one.")
    return max(runs, key=lambda run: (run.best.is_file(), _last_saved(run)))


def _last_saved(run: RunFolder) -> float:
    return max(file.stat().st_mtime for file in (run.best, run.last) if file.is_file())
