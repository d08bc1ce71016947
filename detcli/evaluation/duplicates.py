"""Which of the detections that AP is scored on `predict` would remove as duplicates."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from detcli.config.predict import PredictConfig
from detcli.inference.duplicates import remove_duplicates
from detcli.results.predictions import Predictions

# No lower threshold is ever chosen: it would let through hundreds of guesses in an image.
LEAST_THRESHOLD = 0.05


def find_duplicates(predictions: Predictions, options: PredictConfig) -> NDArray[np.bool_]:
    """(D,): the detections that `predict` removes after the thresholds of `options`.

    A detection below its threshold is judged as if all thresholds were at their least, so that
    what is left also shows what a lower threshold would find.
    """
    _, found, classes = predictions
    assert found.scores is not None
    is_above = found.scores > np.array(options.thresholds(classes), np.float32)[found.labels]
    is_plausible = is_above | (found.scores > LEAST_THRESHOLD)
    return np.where(
        is_above,
        _removed_among(is_above, predictions, options),
        _removed_among(is_plausible, predictions, options),
    )


def without_duplicates(predictions: Predictions, options: PredictConfig) -> Predictions:
    is_left = ~find_duplicates(predictions, options)
    return Predictions(predictions.images[is_left], predictions.found[is_left], predictions.classes)


def _removed_among(
    candidates: NDArray[np.bool_], predictions: Predictions, options: PredictConfig
) -> NDArray[np.bool_]:
    """(D,): the `candidates` that are removed. An image's rows lie together, the best first."""
    images, found, classes = predictions
    # Track ids pass through unchanged, so they tell which rows are left.
    numbered = replace(found, classes=classes, track_ids=np.arange(len(found)))
    rows, is_removed = np.flatnonzero(candidates), candidates.copy()
    for own in np.split(rows, np.flatnonzero(np.diff(images[rows])) + 1):
        is_removed[remove_duplicates(numbered[own], options).track_ids] = False
    return is_removed
