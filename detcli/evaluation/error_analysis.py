"""Where a model fails: what goes wrong at its threshold, and which would be best."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.config.predict import PredictConfig
from detcli.evaluation.coco import Evaluation
from detcli.results.predictions import Predictions

# The kinds of error of TIDE (Bolya et al., 2020), by hotcoco's keys.
ERROR_KINDS = {
    "Cls": ("class", "the right place, but the wrong class"),
    "Loc": ("location", "the right class, but a loose fit"),
    "Both": ("class and location", "a loose fit, and the wrong class"),
    "Dupe": ("duplicate", "an object that was already found"),
    "Bkg": ("background", "a detection where nothing is labelled"),
    "Miss": ("missed", "an object with no detection near it"),
}


class ErrorCost(NamedTuple):
    """One kind of error, and what it costs."""

    name: str
    meaning: str
    cost: float  # the AP50 that mending these alone would add
    cases: int


class Counts(NamedTuple):
    """Each is (images, classes), at one threshold."""

    true: NDArray[np.int64]
    found: NDArray[np.int64]
    correct: NDArray[np.int64]


def error_costs(evaluation: Evaluation) -> list[ErrorCost]:
    """The costliest first."""
    tide = evaluation.tide
    costs = [
        ErrorCost(name, meaning, cost=tide["delta_ap"][key], cases=tide["counts"][key])
        for key, (name, meaning) in ERROR_KINDS.items()
    ]
    return sorted(costs, key=lambda error: (-error.cost, -error.cases))


class Curve(NamedTuple):
    """The scores, falling, and the figures of keeping the detections down to each."""

    scores: NDArray[Any]
    precision: NDArray[Any]
    recall: NDArray[Any]
    f1: NDArray[Any]

    @property
    def best_threshold(self) -> float | None:
        """The score with the best F1, halfway to the next lower. None if nothing was found."""
        if not self.f1.any():
            return None
        best = self.f1.argmax()
        next_lower = np.append(self.scores, min(self.scores[-1], 0))[best + 1]
        return float(np.clip((self.scores[best] + next_lower) / 2, 0, 1))


class Analysis:
    """Of an evaluation of boxes, at IoU 0.5 and at the thresholds of `predict`.

    With no `predict`, the threshold is the one with the best F1 on these very images.
    """

    def __init__(self, evaluation: Evaluation, predict: PredictConfig | None = None) -> None:
        self.evaluation, self.is_tuned_here = evaluation, predict is None
        self._is_counted, self._objects = evaluation.verdicts(0.5)
        self.is_correct = self._objects >= 0  # (D,)
        self.curve = self.curve_of(self._is_counted, evaluation.is_scored.sum())
        self.score = predict.threshold if predict else self.curve.best_threshold
        classes = evaluation.truth.classes
        self.thresholds = (
            predict.thresholds(classes) if predict else [self.score or 0] * len(classes)
        )
        own_thresholds = np.array(self.thresholds)[evaluation.predictions.found.labels]
        self.is_kept = self._is_counted & (evaluation.scores > own_thresholds)  # (D,)

    def curve_of(self, detections: NDArray[np.bool_], object_count: int) -> Curve:
        rows, true = self._is_counted & detections, max(object_count, 1)
        scores, groups = np.unique(-self.evaluation.scores[rows], return_inverse=True)
        found, correct = (
            np.bincount(groups, weights).cumsum() for weights in (None, self.is_correct[rows])
        )
        return Curve(-scores, correct / found, correct / true, 2 * correct / (found + true))

    @cached_property
    def is_missed(self) -> NDArray[np.bool_]:
        """(M,), for the true objects."""
        is_missed = self.evaluation.is_scored.copy()
        is_missed[self._objects[self.is_kept & self.is_correct]] = False
        return is_missed

    @cached_property
    def counts(self) -> Counts:
        truth, (images, found, _) = self.evaluation.truth, self.evaluation.predictions
        real, kept, correct = ~truth.objects.crowd, self.is_kept, self.is_kept & self.is_correct

        def table(images: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.int64]:
            counts = np.zeros((len(truth), len(truth.classes)), np.int64)
            np.add.at(counts, (images, labels), 1)
            return counts

        return Counts(
            table(truth.image_indices[real], truth.objects.labels[real]),
            table(images[kept], found.labels[kept]),
            table(images[correct], found.labels[correct]),
        )

    def confusion(self) -> NDArray[np.int64]:
        """(K + 1, K + 1): true classes by predicted ones, with the background last."""
        # hotcoco's matrix would count a detection in a crowd as false, so those are taken out.
        rows, whole = self.is_kept, self.evaluation
        images, found, classes = whole.predictions
        kept = Evaluation(
            whole.truth, Predictions(images[rows], found[rows], classes), "bbox", whole.cap
        )
        return kept.matched.confusion_matrix(0.5)["matrix"].astype(np.int64)

    def figures(self) -> dict[str, Any]:
        """The threshold, and for each class its precision, recall and the error in counts there."""
        true, found, correct = self.counts
        per_class = {
            name: {
                "objects": int(true[:, label].sum()),
                "detections": int(found[:, label].sum()),
                "precision": _share(correct[:, label].sum(), found[:, label].sum()),
                "recall": _share(correct[:, label].sum(), true[:, label].sum()),
                "count_error": float(np.abs(found[:, label] - true[:, label]).mean()),
            }
            for label, name in enumerate(self.evaluation.truth.classes)
        }
        f1 = _share(2 * correct.sum(), true.sum() + found.sum()) or 0.0
        return {"score": self.score, "F1": f1, "per_class": per_class}


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None
