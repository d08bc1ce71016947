"""Choosing the score thresholds that a model predicts with, from its validation images.

The threshold that does best on a few dozen objects is largely luck. So every candidate is weighted
by how well it does, and the weighted median is taken. A class's candidates also weigh less the
further they lie from the common threshold, which shrinks it towards that unless the evidence is
strong. docs/evaluation.md has the measurements.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.config.predict import PredictConfig
from detcli.datasets.dataset import Dataset
from detcli.evaluation.counts import ThresholdAnalysis
from detcli.evaluation.duplicates import LEAST_THRESHOLD, without_duplicates
from detcli.results.predictions import Predictions

# The candidates are evenly spaced in log-odds, from the least threshold up to 0.99.
_LOG_ODDS = np.linspace(np.log(LEAST_THRESHOLD / (1 - LEAST_THRESHOLD)), np.log(99), 200)
_CANDIDATES = (1 / (1 + np.exp(-_LOG_ODDS))).round(3)
# A candidate's loss is in objects: those that its F1 falls short by, and these shares of the
# errors in each image's count and in the total.
_IMAGE_COUNT_WEIGHT, _TOTAL_COUNT_WEIGHT = 0.25, 0.1
_TEMPERATURE = 2  # A loss of this many objects divides a candidate's weight by e.
_CLASS_SPREAD = 1  # The standard deviation of classes' thresholds, in log-odds.
_FEWEST_OBJECTS = 5  # A class with fewer keeps the common threshold.


class Thresholds(NamedTuple):
    """The common score threshold, and those of classes that have their own."""

    score: float | None  # None if the model finds nothing at any candidate
    class_scores: dict[str, float]

    def applied_to(self, options: PredictConfig) -> PredictConfig:
        """`options` with these thresholds, wherever the user has set none."""
        if options.score != "auto" or self.score is None:
            return options
        class_scores = self.class_scores | options.class_scores
        return options.replace(score=self.score, class_scores=class_scores)


class _Tally(NamedTuple):
    """What each of the T candidates gives on the validation images, (..., T) each."""

    true: NDArray[Any]
    found: NDArray[Any]
    correct: NDArray[Any]
    count_error: NDArray[Any]  # summed over the images


def choose_thresholds(truth: Dataset, raw: Predictions, options: PredictConfig) -> Thresholds:
    """Choose the thresholds at which `predict` counts best. `raw` still has its duplicates."""
    # Which detections are duplicates depends on the thresholds, since one that falls below its own
    # hides no other. So a first choice, with all of them in, decides that for the second.
    first = _choose(ThresholdAnalysis(truth, raw, options))
    if first.score is None:
        return first
    options = options.replace(
        score=first.score, class_scores=first.class_scores | options.class_scores
    )
    return _choose(ThresholdAnalysis(truth, without_duplicates(raw, options), options))


def _choose(analysis: ThresholdAnalysis) -> Thresholds:
    classes = analysis.evaluator.truth.classes
    tallies = [_tally(analysis, label) for label in range(len(classes))]
    overall = _Tally(*np.sum(tallies, axis=0))
    if not overall.correct.any():
        return Thresholds(None, {})
    common = _weighted_median(_log_weights(overall))
    log_prior = -0.5 * ((_LOG_ODDS - _LOG_ODDS[common]) / _CLASS_SPREAD) ** 2
    class_scores = {
        name: float(_CANDIDATES[_weighted_median(_log_weights(tally) + log_prior)])
        for name, tally in zip(classes, tallies, strict=True)
        if len(classes) > 1 and tally.true[0] >= _FEWEST_OBJECTS and tally.correct.any()
    }
    return Thresholds(float(_CANDIDATES[common]), class_scores)


def _tally(analysis: ThresholdAnalysis, label: int) -> _Tally:
    images, detections, _ = analysis.evaluator.predictions
    rows = analysis.is_counted & (detections.labels == label)
    is_kept = analysis.evaluator.scores[rows, None] > _CANDIDATES  # (D, T)
    true = analysis.counts.true[:, label, None]  # (N, 1)
    found = np.zeros((len(true), len(_CANDIDATES)), np.int64)
    np.add.at(found, images[rows], is_kept)
    correct = is_kept[analysis.is_correct[rows]].sum(0)
    return _Tally(
        np.full_like(correct, true.sum()), found.sum(0), correct, abs(found - true).sum(0)
    )


def _log_weights(tally: _Tally) -> NDArray[Any]:
    """(T,): how well each candidate does. One at which nothing is found has no weight."""
    true, found, correct, count_error = tally
    f1 = 2 * correct / (true + found)
    loss = true * (1 - f1)
    loss += _IMAGE_COUNT_WEIGHT * count_error + _TOTAL_COUNT_WEIGHT * abs(found - true)
    return np.where(correct > 0, -loss / _TEMPERATURE, -np.inf)


def _weighted_median(log_weights: NDArray[Any]) -> int:
    """The index of the candidate that has half of the weight on either side."""
    cumulative = np.exp(log_weights - log_weights.max()).cumsum()
    return int(np.searchsorted(cumulative, cumulative[-1] / 2))
