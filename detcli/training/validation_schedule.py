"""When to validate."""

import time

from detcli.config.train import TrainConfig
from detcli.training.distributed import World
from detcli.training.state import State

# With the length in minutes, all that is not training may add this share.
_OVERHEAD = 0.2
# A validation is reckoned to take this much longer than the last did, and a second more to save.
_MARGIN, _SECONDS_TO_SAVE = 1.2, 1
_SECONDS_TO_EXIT = 2


class ValidationSchedule:
    """Spreads `train.validations` evenly over the run, and always validates at its end.

    With the length in minutes, it skips those for which there is no time. `validation_size` is the
    validation set's size in training examples, and `started` is when the command began, by
    `time.monotonic`.
    """

    def __init__(
        self,
        config: TrainConfig,
        state: State,
        world: World,
        validation_size: float,
        started: float,
    ) -> None:
        self._config, self._state, self._world = config, state, world
        self._validation_size, self._started = validation_size, started
        self._seconds_at_start = state.seconds
        self.last_duration: float | None = None

    def is_due(self, progress: float) -> bool:
        if progress >= 1:
            return True
        if self._interval(progress) == self._interval(self._state.validated_progress):
            return False
        return self._config.minutes is None or self._world.run_on_main(self._has_time)

    def was_missed(self, progress: float) -> bool:
        """Whether a resumed run had been saved, but not validated, at a step where that was due."""
        return progress > self._state.validated_progress and self.is_due(progress)

    def _interval(self, progress: float) -> int:
        """How many of the evenly spread points lie behind. The addend makes up for rounding."""
        return int(progress * self._config.validations + 1e-9)

    def _has_time(self) -> bool:
        """Whether this validation fits in the overhead so far, and leaves room for the last."""
        state = self._state
        # Predicting on an image takes about half as long as training on one.
        seconds_per_example = state.seconds / (state.step * self._config.batch_size)
        duration = self.last_duration or self._validation_size * seconds_per_example / 2
        cost = _MARGIN * duration + _SECONDS_TO_SAVE
        spent = time.monotonic() - self._started - (state.seconds - self._seconds_at_start)
        whole_allowance = _OVERHEAD * 60 * (self._config.minutes or 0) - _SECONDS_TO_EXIT
        return spent <= _OVERHEAD * state.seconds and spent + 2 * cost <= whole_allowance
