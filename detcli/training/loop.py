"""The training loop."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from detcli.config.train import TrainConfig
from detcli.data.dataset import Dataset
from detcli.errors import Interrupted
from detcli.models.card import ModelCard
from detcli.models.file import write_model
from detcli.progress import Progress
from detcli.results.runs import RunFolder, headline
from detcli.training import faults
from detcli.training.journal import Journal
from detcli.training.learner import Learner
from detcli.training.loading import Part, Steps, loading
from detcli.training.processes import Processes
from detcli.training.schedule import progress_at, rate_factor
from detcli.training.state import State, write_state
from detcli.training.validation import validate

log = logging.getLogger(__name__)

# With the length in minutes, all that is not training may add this share.
_OVERHEAD = 0.2
_HIGH_WAITING_SHARE = 0.2


@dataclass
class Trainer:
    config: TrainConfig
    card: ModelCard
    steps: Steps
    validation_set: Dataset
    learner: Learner
    state: State
    run: RunFolder
    journal: Journal
    processes: Processes

    def __post_init__(self) -> None:
        self._seconds_at_start = self.state.seconds
        self._seconds_waiting = self._loss = 0.0
        self._validation_seconds: float | None = None

    @property
    def progress(self) -> float:
        state = self.state
        return progress_at(
            state.step, state.seconds, self.config, self.steps.batches.steps_per_epoch
        )

    @property
    def stalled(self) -> bool:
        return self.state.validations_since_best >= (self.config.patience or math.inf)

    @property
    def is_finished(self) -> bool:
        return self.progress >= 1 or self.stalled

    def train(self, started: float) -> None:
        """`started` is when the command began, by `time.monotonic`."""
        config, state = self.config, self.state
        with (
            faults.stop_requests() as stop_request,
            faults.explaining_memory(self.run.path),
            loading(self.steps, state.step, config, self.processes) as stream,
            Progress("Training", self.progress) as display,
        ):
            while not self.is_finished:
                must_stop = self._step(stream, stop_request.is_set)
                display.show(self.progress, self._status())
                validating = self._validation_is_due(started)
                if validating or state.step % config.log_every == 0:
                    self._log_losses()
                if validating:
                    self._validate()
                if validating or must_stop or state.step % config.checkpoint_every == 0:
                    self.processes.on_first(self._checkpoint)
                if must_stop and not self.is_finished:
                    command = faults.resume_command(self.run.path)
                    raise Interrupted(
                        f"Stopped and saved at step {state.step}. To go on: {command}"
                    )
        if self.stalled:
            log.info("Stopped early: no better in %d validations", state.validations_since_best)

    def _step(self, stream: Iterator[list[Part]], stop_requested: Callable[[], bool]) -> bool:
        """One step of the optimiser. Gives whether any process has been asked to stop."""
        state, began = self.state, time.monotonic()
        parts = next(stream)
        self._seconds_waiting += time.monotonic() - began
        losses, norm = self.learner.backward(parts)

        if self.learner.scaler.is_enabled():  # It skips the steps whose float16 gradient overflows.
            norm = torch.zeros_like(norm)
        # The losses and the wish to stop go in one message, and take one wait for the device.
        news = torch.stack([*losses.values(), norm, norm.new_full((), stop_requested())])
        *values, total_norm, stop_requests = self.processes.total(news).tolist()
        if not math.isfinite(sum(values) + total_norm):
            paths = map(
                self.steps.batches.dataset.path, self.steps.batches.images(state.step).tolist()
            )
            raise faults.not_finite(state.step + 1, paths, self.run.path)

        self.learner.update(rate_factor(self.progress, self.config), state.step)
        state.step += 1
        state.summed_steps += 1
        state.loss_sums = {
            k: state.loss_sums.get(k, 0) + v for k, v in zip(losses, values, strict=True)
        }
        self._loss += (sum(values) - self._loss) * (0.05 if self._loss else 1)  # smoothed, to show
        seconds = time.monotonic() - began
        state.seconds += (
            self.processes.on_first(lambda: seconds) if self.config.minutes else seconds
        )
        return stop_requests > 0

    def _status(self) -> str:
        state = self.state
        status = f"step {state.step}, loss {self._loss:.3f}"
        if state.best is not None:
            status += f", best AP {state.best:.3f}"
        waiting = self._seconds_waiting / max(state.seconds - self._seconds_at_start, 1)
        if waiting > _HIGH_WAITING_SHARE:
            status += f", {waiting:.0%} of the time waiting for data (raise train.workers)"
        return status

    def _validation_is_due(self, started: float) -> bool:
        count = self.config.validations
        if self.progress >= 1:
            return True
        if int(self.progress * count + 1e-9) == int(self.state.validated_progress * count + 1e-9):
            return False
        if self.config.minutes is None:
            return True
        return self.processes.on_first(lambda: self._has_time_to_validate(started))

    def _has_time_to_validate(self, started: float) -> bool:
        """Whether this validation fits in the overhead so far, and leaves room for the last."""
        state, seconds = self.state, 60 * (self.config.minutes or 0)
        # Predicting on an image takes about half as long as training on one.
        examples = len(self.validation_set) * self.steps.batches.examples_per_input
        guess = examples * state.seconds / (2 * state.step * self.config.batch_size)
        cost = 1.2 * (self._validation_seconds or guess) + 1
        spent = time.monotonic() - started - (state.seconds - self._seconds_at_start)
        return spent + cost <= min(_OVERHEAD * seconds - cost - 2, _OVERHEAD * state.seconds + cost)

    def _validate(self) -> None:
        state, began = self.state, time.monotonic()
        figures, state.score = validate(
            self.learner.average.model, self.card, self.validation_set, self.processes
        )
        state.validated_progress = self.progress
        state.validations_since_best += 1
        if state.best is None or headline(figures) > state.best:
            state.best, state.validations_since_best = headline(figures), 0
            self.processes.on_first(lambda: self._write_model(self.run.best))
        kinds = {kind: figures[kind] for kind in ("bbox", "segm") if kind in figures}
        scores = (f"{k} AP {f['AP'] or 0:.3f}, AP50 {f['AP50'] or 0:.3f}" for k, f in kinds.items())
        log.info("Step %d: %s", state.step, "; ".join(scores))
        self._record(
            {k: {n: v for n, v in f.items() if n != "per_class"} for k, f in kinds.items()}
        )
        self.journal.plot()
        self._validation_seconds = time.monotonic() - began

    def _log_losses(self) -> None:
        state = self.state
        means = {name: total / state.summed_steps for name, total in state.loss_sums.items()}
        rate = self.config.learning_rate * rate_factor(self.progress, self.config)
        self._record({"loss": sum(means.values()), "losses": means, "learning_rate": rate})
        state.loss_sums, state.summed_steps = {}, 0

    def _record(self, figures: dict[str, Any]) -> None:
        step, seconds = self.state.step, round(self.state.seconds, 2)
        epoch = round(step / self.steps.batches.steps_per_epoch, 3)
        self.journal.write({"step": step, "epoch": epoch, "seconds": seconds, **figures})

    def _checkpoint(self) -> None:
        """The state goes first: `last` can be made again from it, but not the other way."""
        self.state.metrics_bytes = self.journal.size
        self.state.scaler = self.learner.scaler.state_dict()
        write_state(self.run.state, self.state, self.learner.models, self.learner.optimizer)
        self.write_last()

    def write_last(self) -> None:
        self._write_model(self.run.last)

    def _write_model(self, path: Path) -> None:
        predict = self.card.predict
        if predict.score == "auto" and self.state.score is not None:
            predict = predict.model_copy(update={"score": self.state.score})
        card = replace(self.card, predict=predict, step=self.state.step)
        write_model(path, self.learner.average.model, card)
