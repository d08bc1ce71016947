"""Thresholds that keep a promise of recall or precision on new photos, class by class.

Trying many thresholds and keeping the best would find one that passes by luck. So they are tested
in a fixed sequence, from the safest on, which ends at the first that fails. A wrong one can then be
chosen only if the first wrong one passes, so the whole search risks no more than a single test.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.config.predict import PredictConfig
from detcli.datasets.dataset import Dataset
from detcli.evaluation.counts import Counts, ThresholdAnalysis
from detcli.evaluation.duplicates import without_duplicates
from detcli.evaluation.share_bound import effective_trials, lower_bound, trials_needed
from detcli.results.predictions import Predictions

RISK = 0.1  # that a class's promise does not hold
LOWEST_THRESHOLD = 0.01
# The T candidates rise evenly in log-odds.
_LOG_ODDS = np.linspace(np.log(LOWEST_THRESHOLD / (1 - LOWEST_THRESHOLD)), np.log(9999), 400)
_CANDIDATES = np.unique((1 / (1 + np.exp(-_LOG_ODDS))).round(4))
# The safest threshold for precision keeps too few detections to show anything. So its sequence has
# several starts, which share the risk: where the detections number these shares of the objects.
_PRECISION_STARTS = (0.1, 0.4, 0.7)


class Promise(NamedTuple):
    """The least recall or precision that each class is to have, of boxes at an IoU of 0.5."""

    measure: Literal["recall", "precision"]
    target: float

    @property
    def fewest_images(self) -> int:
        """How many images must show a class, even if the model makes no error in them."""
        starts = 1 if self.measure == "recall" else len(_PRECISION_STARTS)
        return math.ceil(trials_needed(1, self.target, RISK / starts))

    def cases(self, counts: Counts) -> NDArray[np.int64]:
        """What the measure is a share of: the true objects, or the detections."""
        return counts.true if self.measure == "recall" else counts.found


class Shortfall(NamedTuple):
    """Why a class has no threshold."""

    best: float | None  # the measure at its best on these images; None if there is no object
    images_needed: int | None  # of the same kind; None if more would not help


@dataclass(frozen=True)
class Calibration:
    """The promise holds for the classes in `bounds`. It can be made if there are no shortfalls."""

    promise: Promise
    options: PredictConfig  # with the new thresholds
    at_threshold: ThresholdAnalysis  # of what `predict` gives with them
    bounds: dict[str, float]  # each class's lower bound on the measure
    shortfalls: dict[str, Shortfall]


class _Evidence(NamedTuple):
    """What some images show of the measure, at each of several thresholds or for each class."""

    cases: NDArray[Any]
    shares: NDArray[Any]
    trials: NDArray[Any]

    @classmethod
    def of(cls, counts: Counts, promise: Promise) -> "_Evidence":
        cases = promise.cases(counts)
        shares = counts.correct.sum(0) / np.maximum(cases.sum(0), 1)
        return cls(cases.sum(0), shares, effective_trials(cases))

    def bounds(self, risk: float) -> NDArray[Any]:
        return lower_bound(self.shares, self.trials, risk)


def calibrate_thresholds(
    truth: Dataset,
    raw: Predictions,
    options: PredictConfig,
    promise: Promise,
    groups: NDArray[np.int64] | None = None,
    predict: Callable[[PredictConfig], Predictions] | None = None,
) -> Calibration:
    """Choose a threshold for each class, on images that the model did not learn from.

    `raw` goes down to `LOWEST_THRESHOLD`, and still has its duplicates. Images with the same
    number in `groups`, (N,), are so alike that they count as one. `predict` gives the final
    detections for some options. Without it, they are worked out from `raw`.
    """
    groups = np.arange(len(truth)) if groups is None else groups
    # Other classes hide most of a class's detections when all thresholds are at their lowest. So
    # this counts on no other class's choice.
    lowest = options.replace(score=LOWEST_THRESHOLD, class_scores={})
    analysis = ThresholdAnalysis(truth, as_predicted(raw, lowest), lowest)
    passed, shortfalls = {}, {}
    for name, is_wanted in zip(raw.classes, options.wanted(raw.classes), strict=True):
        if not is_wanted:
            continue
        if not len(truth.boxes_of(name)):
            shortfalls[name] = Shortfall(None, None)
            continue
        counts = _counts_by_candidate(analysis, truth.classes.index(name)).grouped(groups)
        if thresholds := _passing_thresholds(counts, promise):
            passed[name] = thresholds
        else:
            shortfalls[name] = _shortfall(counts, promise, len(truth))

    if shortfalls or predict is None:  # A promise that has failed is not worth running a model for.
        predict = partial(as_predicted, raw)
    # A threshold changes which detections are duplicates, and which fit under a cap. So the choice
    # is tried as `predict` would apply it, and a class that then fails retreats along its sequence.
    retreat = 1
    while True:
        chosen = {name: thresholds[-1] for name, thresholds in passed.items()}
        final = options.replace(class_scores=options.class_scores | chosen)
        analysis = ThresholdAnalysis(truth, predict(final), final)
        counts = analysis.counts.grouped(groups)
        all_bounds = _Evidence.of(counts, promise).bounds(RISK).tolist()
        bounds = {name: all_bounds[truth.classes.index(name)] for name in passed}
        failed = [name for name, bound in bounds.items() if bound < promise.target]
        if not failed:
            return Calibration(promise, final, analysis, bounds, shortfalls)
        for name in failed:
            if len(passed[name]) > 1:
                passed[name] = passed[name][:-retreat] or passed[name][:1]
            else:
                del passed[name]
                own = counts.columns([truth.classes.index(name)])
                shortfalls[name] = _shortfall(own, promise, len(truth))
        retreat *= 2


def as_predicted(raw: Predictions, options: PredictConfig) -> Predictions:
    """What `predict` keeps of `raw`, in which an image's rows lie together, the best first."""
    images, found, classes = raw
    assert found.scores is not None
    is_above = found.scores > np.array(options.thresholds(classes), np.float32)[found.labels]
    rows = np.flatnonzero(is_above & np.array(options.wanted(classes))[found.labels])
    ranks = np.arange(len(rows)) - np.searchsorted(images[rows], images[rows])
    rows = rows[ranks < options.detection_cap]
    return without_duplicates(Predictions(images[rows], found[rows], classes), options)


def _counts_by_candidate(analysis: ThresholdAnalysis, label: int) -> Counts:
    """One class's counts in each image at each candidate, (N, T) each."""
    images, detections, _ = analysis.evaluator.predictions
    true = analysis.counts.true[:, [label]].repeat(len(_CANDIDATES), axis=1)
    # How many candidates each detection exceeds, in float32 as `predict` compares them.
    scores = analysis.evaluator.scores.astype(np.float32)
    exceeded = np.searchsorted(_CANDIDATES.astype(np.float32), scores)

    def count(rows: NDArray[np.bool_]) -> NDArray[np.int64]:
        ending = np.zeros((len(true), len(_CANDIDATES) + 1), np.int64)
        np.add.at(ending, (images[rows], exceeded[rows]), 1)
        return (ending.sum(1, keepdims=True) - ending.cumsum(1))[:, :-1]

    is_own = analysis.is_counted & (detections.labels == label)
    return Counts(true, count(is_own), count(is_own & analysis.is_correct))


def _passing_thresholds(counts: Counts, promise: Promise) -> list[float]:
    """The candidates that show the target, the safest first.

    This is the fallback procedure: each start brings a share of the risk, a test that passes hands
    its risk on to the next, and one that fails loses it.
    """
    evidence = _Evidence.of(counts, promise)
    order = np.arange(len(_CANDIDATES))[:: 1 if promise.measure == "recall" else -1]
    starts = [0] if promise.measure == "recall" else _precision_starts(counts, promise.target)
    passed, risk = [], 0.0
    for candidate in order.tolist():
        risk += starts.count(candidate) * RISK / len(starts)
        if not risk:
            continue
        bound = lower_bound(evidence.shares[candidate], evidence.trials[candidate], risk)
        if bound >= promise.target:
            passed.append(float(_CANDIDATES[candidate]))
        else:
            risk = 0
    return passed


def _precision_starts(counts: Counts, target: float) -> list[int]:
    """Where to start testing. That must not depend on which of the detections are right."""
    fewest_trials = trials_needed(1, target, RISK / len(_PRECISION_STARTS))
    could_pass = effective_trials(counts.found) >= fewest_trials
    found, true = counts.found.sum(0), counts.true.sum(0)
    return [_highest(could_pass & (found >= share * true)) for share in _PRECISION_STARTS]


def _highest(is_fit: NDArray[np.bool_]) -> int:
    """The highest candidate that is fit, or else the lowest of all."""
    return int(np.flatnonzero(is_fit).max(initial=0))


def _shortfall(counts: Counts, promise: Promise, images: int) -> Shortfall:
    """Judge by the starts of the sequence, since more images would have to pass one of those."""
    evidence = _Evidence.of(counts, promise)
    starts = [0]
    if promise.measure == "precision":
        true = counts.true.sum(0)
        starts = [_highest(evidence.cases >= share * true) for share in _PRECISION_STARTS]
    needs = [
        images * trials_needed(share, promise.target, RISK / len(starts)) / trials
        for share, trials in zip(evidence.shares[starts], evidence.trials[starts], strict=True)
        if share > promise.target
    ]
    fewest = min(needs, default=math.inf)
    images_needed = max(math.ceil(fewest), images + 1) if fewest < math.inf else None
    return Shortfall(float(evidence.shares[starts].max()), images_needed)
