"""Starting and resuming a run: all that happens before the first step."""

import logging
import os
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from detcli.autoconfig.device_settings import for_device
from detcli.autoconfig.hardware import Hardware
from detcli.autoconfig.resolve import resolve
from detcli.config.loader import Settings, find_config, load_config, with_settings
from detcli.config.schema import Config
from detcli.config.train import LENGTHS
from detcli.datasets.splits.build import TrainingSets, training_sets
from detcli.datasets.splits.leakage import add_photo_hashes
from detcli.datasets.splits.record import DataRecord
from detcli.datasets.synth import shape_files, write_shapes
from detcli.errors import is_out_of_memory
from detcli.evaluation.checks import check_comparable
from detcli.inference.locate_model import locate_model
from detcli.models.checkpoint.model_file import read_card
from detcli.models.skip_init import empty_model
from detcli.outputs.folder import OutputFolder
from detcli.outputs.overwrite_guard import Inputs, claim_folder, own_files
from detcli.results.predictions import scoring_cap
from detcli.runs.data_record import read_data_record
from detcli.runs.folder import GENERATED_DATA, RUN_FILES, RunFolder
from detcli.training import error_messages
from detcli.training.checkpoint import resume
from detcli.training.checkpoint.initial_weights import initial_model, with_initial_architecture
from detcli.training.checkpoint.state import TrainState, read_state, restore
from detcli.training.data.loader import Loader
from detcli.training.data.shared_cache import fill_cache
from detcli.training.distributed import World, process_group
from detcli.training.learner import Learner
from detcli.training.run_writer import RunWriter, locked
from detcli.training.trainer import Trainer
from detcli.transforms.batches import Batches

log = logging.getLogger(__name__)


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
    settings = dict(settings or {})
    if data is not None:
        settings["data.path"] = Path(data)
    with process_group(device) as world:
        return Launcher(world).start(Path(config), settings, Path(out) if out else None)


class Resumed(NamedTuple):
    """The settings given with `--resume`, and what the run had recorded of its data."""

    settings: Settings
    record: DataRecord


class Launcher:
    """Takes a run folder, reads the data, builds a `Trainer` and runs it.

    `force` allows replacing an earlier run, or resuming on a dataset that has changed. `started` is
    when the command began, by `time.monotonic`.
    """

    def __init__(self, world: World, force: bool = False, started: float | None = None) -> None:
        self._world, self._force = world, force
        self._started = started or time.monotonic()

    def start(self, config_name: Path, settings: Settings, out: Path | None) -> Path:
        """Train a new run in `out`, or in a new folder under runs/, and give that folder."""
        run_on_main = self._world.run_on_main
        config = with_initial_architecture(load_config(config_name), settings)
        to_generate = None if config.data.path else config.data.generate
        writes = [*RUN_FILES, *shape_files(GENERATED_DATA)] if to_generate else RUN_FILES
        inputs = _inputs(config, find_config(config_name))
        output = run_on_main(lambda: claim_folder(out, "train", writes, inputs, self._force))
        # The data is read before a folder is made, so that a wrong path leaves nothing behind.
        datasets = None if to_generate else self._read(config)
        with ExitStack() as held:
            output = self._take(output, held)
            if to_generate:
                run_on_main(lambda: write_shapes(output, to_generate, subfolder=GENERATED_DATA))
                config = with_settings(config, {"data.path": output.path / GENERATED_DATA})
            self._train(output, config, datasets or self._read(config))
        return output.path

    def resume(self, folder: Path, settings: Settings) -> Path:
        """Go on with the run in `folder` from its last checkpoint."""
        run = RunFolder(folder)
        with ExitStack() as held:
            resume.check_resumable(run, settings)
            own = OutputFolder(folder, "train", own_files(folder, "train"))
            output = self._take(own, held)
            config = with_settings(load_config(run.config), settings)
            # A run with no checkpoint starts again, and so decides again.
            record = read_data_record(run) if run.state.exists() else DataRecord()
            datasets = self._read(config, record.overridden_by(settings))
            self._train(output, config, datasets, Resumed(settings, record))
        return folder

    def _read(self, config: Config, record: DataRecord | None = None) -> TrainingSets:
        """The main process checks and hashes every image, and sends the others the outcome."""
        return self._world.run_on_main(lambda: training_sets(config.data, record))

    def _take(self, output: OutputFolder, held: ExitStack) -> OutputFolder:
        """Make the folder, and lock it until `held` closes. All processes learn its path."""

        def take() -> OutputFolder:
            output.create()
            held.enter_context(locked(output.path))
            return output

        return self._world.run_on_main(take)

    def _train(
        self,
        output: OutputFolder,
        config: Config,
        datasets: TrainingSets,
        resumed: Resumed | None = None,
    ) -> None:
        world, run, is_resumed = self._world, RunFolder(output.path), resumed is not None
        config, state = world.run_on_main(partial(_plan, config, datasets, world))
        on_device = config.replace(train=for_device(config.train, world.device, world.local_size))
        if resumed and run.state.exists():
            state, learner = self._restore(run, on_device, state.classes)
            resume.check_same_images(run, resumed.record, datasets, self._force)
            if any(f"train.{length}" in resumed.settings for length in LENGTHS):
                state.renew_patience(config.train.patience)
        else:
            learner = Learner(initial_model(config, datasets.train), on_device.train, world)
            if config.train.init:
                state.trained_on = list(read_card(locate_model(config.train.init)).trained_on)
        state.trained_on = add_photo_hashes(datasets.train, state.trained_on)
        with_masks = learner.model.predicts_masks
        batches = Batches(
            datasets.train, config.model.input_spec, config.augment, config.train, with_masks
        )
        loader = Loader(batches, on_device.train, world, state.step)

        with closing(RunWriter(output, config, datasets, state, learner, world)) as writer:
            writer.begin(is_resumed)
            trainer = Trainer(
                config.train,
                state,
                loader,
                learner,
                writer,
                validation_set=datasets.val,
                world=world,
                started=self._started,
            )
            try:
                if is_resumed:
                    self._catch_up(trainer, writer, state)
                if trainer.is_finished:
                    _say_how_to_go_on(run, state.step, trainer.progress)
                else:
                    has_workers = on_device.train.workers > 0
                    fill_cache(batches, config.data.cache_megabytes, world, has_workers)
                    verb = f"Resuming at step {state.step}" if state.step else "Training"
                    log.info("%s on %s, in %s", verb, world.device, run.path)
                    trainer.train()
                writer.describe_photos(run.best, run.last)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                raise error_messages.out_of_memory(writer.saved_in) from error

    def _restore(
        self, run: RunFolder, config: Config, classes: list[str]
    ) -> tuple[TrainState, Learner]:
        """The saved state, and a learner with the saved weights."""
        state, tensors = read_state(run.state)
        resume.check_same_classes(run, state, classes)
        model = empty_model(config.model, len(state.classes), run.config)
        learner = Learner(model, config.train, self._world)
        restore(tensors, learner.models, learner.optimizer, run.state)
        if state.scaler:
            learner.scaler.load_state_dict(state.scaler)
        return state, learner

    def _catch_up(self, trainer: Trainer, writer: RunWriter, state: TrainState) -> None:
        """Give a resumed run what it lacks: its best model, or its last validation."""
        run_on_main = self._world.run_on_main
        if run_on_main(lambda: resume.has_lost_best_model(writer.run, state)):
            if run_on_main(lambda: resume.best_is_current(writer.run, state)):
                writer.save_best()
            else:
                state.best = None
                trainer.validate()
        trainer.validate_if_missed()


def _plan(config: Config, datasets: TrainingSets, world: World) -> tuple[Config, TrainState]:
    """The config with its `auto` settings worked out, and the state of a run at its start."""
    config = resolve(config, datasets.train, Hardware.of(world.device, world.world_size))
    classes = datasets.train.classes
    config.predict.check_classes(classes)
    check_comparable(
        datasets.val, classes, scoring_cap(datasets.val, config.predict), complete=True
    )
    return config, TrainState(classes=list(classes))


def _inputs(config: Config, config_file: Path) -> Inputs:
    weights = config.flattened().get("model.backbone.weights")
    models = (Path(name) for name in (config.train.init, weights) if name)
    return Inputs.of_data(config.data, config_file, *models)


def _say_how_to_go_on(run: RunFolder, step: int, progress: float) -> None:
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
