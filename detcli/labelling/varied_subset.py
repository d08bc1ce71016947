"""Choosing the few photos that stand best for a whole set."""

import numpy as np
from numpy.typing import NDArray

# A photo is unclear only if it is under a limit, and also under this share of the figure of the
# set's clear photos, since some cameras give nothing but faint or soft ones. In eight public sets,
# no photo has a contrast under 10 or a sharpness under 0.22. A blur of 1% of the side leaves 0.13.
_LEAST_CONTRAST, _CONTRAST_SHARE = 8, 0.25
_LEAST_SHARPNESS, _SHARPNESS_SHARE = 0.17, 0.5
_CLEAR_QUANTILE = 0.9
# How many candidates are tried: in all, and for one pick. That keeps the work linear in the photos.
_ALL_TRIALS, _FEWEST_TRIALS, _MOST_TRIALS = 4096, 8, 256


def find_unclear(
    contrast: NDArray[np.float64], sharpness: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """(N,): the blank and the blurred photos. They are unlike all others, and teach little."""
    least = min(_LEAST_CONTRAST, _CONTRAST_SHARE * np.quantile(contrast, _CLEAR_QUANTILE))
    is_blank = contrast < least
    # The noise of a black photo is very sharp, so those set no standard.
    clear_sharpness = np.quantile(sharpness[~is_blank], _CLEAR_QUANTILE)
    return is_blank | (sharpness < min(_LEAST_SHARPNESS, _SHARPNESS_SHARE * clear_sharpness))


def varied_subset(
    features: NDArray[np.float32], is_unclear: NDArray[np.bool_], count: int
) -> list[int]:
    """Choose up to `count` rows of the features (N, C). Unclear ones only make up the number."""
    chosen: list[int] = []
    for rows in (np.flatnonzero(~is_unclear), np.flatnonzero(is_unclear)):
        if wanted := min(count - len(chosen), len(rows)):
            chosen += rows[_greedy_k_means_seeds(features[rows], wanted)].tolist()
    return chosen


def _greedy_k_means_seeds(points: NDArray[np.float32], count: int) -> list[int]:
    """Greedy k-means++: each pick most lowers the sum of squared distances to the nearest pick.

    So a kind of photo earns a pick by being both different and numerous. Always taking the farthest
    photo would collect the oddities, and leave the common kinds with few picks.
    """
    random = np.random.default_rng(0)
    trials = int(np.clip(_ALL_TRIALS // count, _FEWEST_TRIALS, _MOST_TRIALS))
    squared_norms = np.einsum("nc,nc->n", points, points)

    def squared_distances(others: NDArray[np.float32]) -> NDArray[np.float32]:
        """(K, N), from each of the others (K, C)."""
        own = np.square(others).sum(1, keepdims=True)
        return (own - 2 * others @ points.T + squared_norms).clip(min=0)

    picks = [int(squared_distances(points.mean(0, keepdims=True)).argmin())]
    to_nearest_pick = squared_distances(points[picks])[0]
    while len(picks) < count:
        left = np.delete(np.arange(len(points)), picks)
        odds = to_nearest_pick[left].astype(np.float64) + 1e-12  # Only copies may be left.
        candidates = random.choice(left, min(trials, len(left)), replace=False, p=odds / odds.sum())
        outcomes = np.minimum(squared_distances(points[candidates]), to_nearest_pick)
        best = outcomes.sum(1).argmin()
        picks.append(int(candidates[best]))
        to_nearest_pick = outcomes[best]
    return picks
