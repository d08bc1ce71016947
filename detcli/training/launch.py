"""Starting and resuming a run: all that happens before the first step."""

import logging
import os
import time
from contextlib import ExitStack, closing
from pathlib import Path

from detcli.config.loader import Settings, load_config, with_settings
from detcli.config.schema import Config
from detcli.data.batches import Batches
from detcli.data.dataset import Dataset
from detcli.data.selection import training_sets
from detcli.data.synth import write_shapes
from detcli.errors import UsageError
from detcli.evaluation.scoring import check_comparable
from detcli.files import output_folder, refuse_to_overwrite
from detcli.models.card import ModelCard
from detcli.results.runs import RunFolder
from detcli.training import run_files
from detcli.training.first_weights import first_model, seeded_model, with_initial_architecture
from detcli.training.journal import Journal
from detcli.training.learner import Learner
from detcli.training.loading import Steps
from detcli.training.loop import Trainer
from detcli.training.processes import Processes, joined
from detcli.training.resolution import resolve
from detcli.training.state import State, check_same_data, fingerprints, read_state, restore

log = logging.getLogger(__name__)

# These shape the stored state, so a run that has one cannot change them.
_FIXED = ("model", "train.optimizer", "train.init")


def train(
    config: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    settings: Settings | None = None,
    *,
    device: str = "auto",
) -> Path:
    """Train by a preset or a config file, and give the run's folder.

    `settings` are those of `--set`, such as `{"train.minutes": 5}`.
    """
    settings = {**(settings or {}), **({} if data is None else {"data.path": Path(data)})}
    with joined(device) as processes:
        return Launch(processes).start(Path(config), settings, Path(out) if out else None)


class Launch:
    """`force` allows writing over an earlier run, or resuming on a dataset that has changed."""

    def __init__(
        self, processes: Processes, force: bool = False, started: float | None = None
    ) -> None:
        self._processes, self._force = processes, force
        self._started = started or time.monotonic()

    def start(self, config_name: Path, settings: Settings, out: Path | None) -> Path:
        on_first = self._processes.on_first
        config = with_initial_architecture(load_config(config_name), settings)
        if out:
            on_first(lambda: refuse_to_overwrite(out, self._force))
        # The data is read before a folder is made, so that a wrong path leaves nothing behind.
        to_generate = None if config.data.path else config.data.generate
        datasets = None if to_generate else training_sets(config.data)
        run = RunFolder(on_first(lambda: output_folder(out, "train", self._force)))
        with ExitStack() as held:
            on_first(lambda: held.enter_context(run_files.locked(run)))
            if to_generate:
                on_first(lambda: write_shapes(run.path / "data", to_generate))
                config = with_settings(config, {"data.path": run.path / "data"})
            self._train(run, config, datasets or training_sets(config.data), resuming=False)
        return run.path

    def resume(self, folder: Path, settings: Settings) -> Path:
        run = RunFolder(folder)
        if not run.config.is_file():
            raise UsageError(f"{folder} has no {run.config.name}. Give --resume a run's folder.")
        if run.state.exists() and (fixed := [key for key in settings if key.startswith(_FIXED)]):
            raise UsageError(
                f"{fixed[0]} cannot change in the middle of a run. Start a new one from this "
                f"with --init {folder}."
            )
        with ExitStack() as held:
            self._processes.on_first(lambda: held.enter_context(run_files.locked(run)))
            config = with_settings(load_config(run.config), settings)
            self._train(run, config, training_sets(config.data), resuming=True)
        return run.path

    def _train(
        self, run: RunFolder, config: Config, datasets: tuple[Dataset, Dataset], resuming: bool
    ) -> None:
        processes, (train_set, val_set) = self._processes, datasets
        config, classes = resolve(config, train_set), train_set.classes
        check_comparable(val_set, classes, config.predict.detection_cap, complete=True)

        state = State(classes=list(classes), images=fingerprints(train_set, val_set))
        if resuming and run.state.exists():
            saved, tensors = read_state(run.state)
            check_same_data(saved, state, self._force, run.path)
            state, saved.images = saved, state.images
            learner = Learner(seeded_model(config.model, len(classes), 0), config.train, processes)
            restore(tensors, learner.models, learner.optimizer, run.state)
            if state.scaler:
                learner.scaler.load_state_dict(state.scaler)
            del tensors
        else:
            learner = Learner(first_model(config, train_set), config.train, processes)
        masks = learner.model.predicts_masks
        batches = Batches(train_set, config.model.input, config.augment, config.train, masks)
        steps = Steps(batches, config.train, processes)

        def open_run() -> None:
            if not resuming:
                run_files.forget_earlier_run(run)
            run_files.write_config(run, config)
            run_files.record_start(run, config, state.step, processes)

        processes.on_first(open_run)
        with closing(Journal(run, state, config.train.tensorboard, processes.is_first)) as journal:
            card = ModelCard(config.model, classes, config.predict)
            trainer = Trainer(
                config.train, card, steps, val_set, learner, state, run, journal, processes
            )
            if state.step:  # The last run may have been killed between its two files.
                processes.on_first(trainer.write_last)
            if trainer.is_finished:
                log.info(
                    "%s is already finished, at step %d. To train on, give a greater length, such "
                    "as --set train.steps=%d.",
                    *(run.path, state.step, 2 * state.step),
                )
                return
            batches.fill_cache(config.data.cache_megabytes)
            verb = f"Resuming at step {state.step}" if state.step else "Training"
            log.info("%s on %s, in %s", verb, processes.device, run.path)
            trainer.train(self._started)
