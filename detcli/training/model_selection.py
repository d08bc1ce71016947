"""Which of a run's models is kept as its best.

The highest of ten validations is partly the luckiest, and its figure flatters it. A later model has
learnt for longer, so it is kept unless the validation images show that it is worse.
"""

from collections.abc import Sequence

import numpy as np

from detcli.evaluation.bootstrap import confidence_interval
from detcli.training.checkpoint.state import TrainState


def select(state: TrainState, ap: float, resamples: Sequence[float]) -> bool:
    """Note a validation in `state`, and say whether its model is now the one to keep.

    `resamples` are its AP on each bootstrap resample of the validation images.
    """
    if state.step == 0:
        state.initial_ap = ap
    if state.best is None or ap > state.best:
        state.best, state.best_resamples, state.validations_since_best = ap, list(resamples), 0
        return True
    state.validations_since_best += 1
    # Fine-tuning gets no benefit of the doubt: the initial model may have learnt far more photos.
    if ap < state.initial_ap or state.best_resamples is None:
        return False
    # Both were scored on the same resamples, so the luck that they share cancels out.
    pairs = zip(state.best_resamples, resamples, strict=False)
    lead = confidence_interval(np.array([highest - own for highest, own in pairs]))
    return lead is None or lead[0] <= 0
