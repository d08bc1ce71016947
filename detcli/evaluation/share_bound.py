"""A lower confidence bound on a share, such as recall, of objects that come in photos.

The objects of a photo share its focus and its light, so they may be found or missed together. How
often that happens cannot be measured: 20 good photos do not show that the 21st is not blurred. So
the bound assumes the worst, that they always do. It is Clopper-Pearson's, with the photos as the
trials. Where photos differ in their numbers of objects, Kish's effective sample size stands for
the number of photos.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq
from scipy.special import betaincinv

_MOST_TRIALS = 1e9


def effective_trials(counts: NDArray[Any]) -> NDArray[Any]:
    """(...,): how many independent trials N photos are worth, from their (N, ...) object counts.

    It is N if all have the same count, and less if a few photos hold most of the objects.
    """
    return counts.sum(0) ** 2 / np.maximum((counts**2).sum(0), 1)


def lower_bound(share: ArrayLike, trials: ArrayLike, risk: float) -> NDArray[Any]:
    """The true share is below this with a probability of at most `risk`."""
    successes = np.multiply(share, trials)
    return np.where(successes > 0, betaincinv(successes, trials - successes + 1, risk), 0)


def trials_needed(share: float, target: float, risk: float) -> float:
    """The trials with which a measured `share` would show the `target`. Infinite if none would."""

    def margin(trials: float) -> float:
        return float(lower_bound(share, trials, risk)) - target

    return brentq(margin, 0, _MOST_TRIALS) if margin(_MOST_TRIALS) > 0 else np.inf
