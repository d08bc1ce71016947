"""Where a model fails: the best threshold, and what goes wrong at it. Matches are at IoU 0.5."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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


class Analysis:
    """Of an evaluation of boxes, whose scores are the ones that a threshold applies to."""

    def __init__(self, evaluation: Evaluation) -> None:
        self.evaluation = evaluation
        status = evaluation.matched.image_diagnostics(iou_thr=0.5, score_thr=1)["dt_status"]
        # A detection in a crowd, or past the cap, has no status, and counts neither way.
        self._rows = np.fromiter(status, np.int64, len(status)) - 1
        self._is_correct = np.array([verdict == "tp" for verdict in status.values()], np.bool_)
        self._scores = evaluation.scores[self._rows]

    @cached_property
    def f1_curve(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]:
        """The scores, falling, and the precision, recall and F1 of keeping down to each."""
        scores, groups = np.unique(-self._scores, return_inverse=True)
        found, correct = (
            np.bincount(groups, weights).cumsum() for weights in (None, self._is_correct)
        )
        true = max(self.evaluation.truth.class_counts().sum(), 1)
        return -scores, correct / found, correct / true, 2 * correct / (found + true)

    @cached_property
    def threshold(self) -> float | None:
        """The score with the best F1, halfway to the next lower. None if nothing was found."""
        scores, _, _, f1 = self.f1_curve
        if not f1.any():
            return None
        best = f1.argmax()
        next_lower = np.append(scores, min(scores[-1], 0))[best + 1]
        return float(np.clip((scores[best] + next_lower) / 2, 0, 1))

    def counts(self, threshold: float) -> Counts:
        truth, (images, found, _) = self.evaluation.truth, self.evaluation.predictions
        real, above = ~truth.objects.crowd, self._scores > threshold

        def table(images: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.int64]:
            counts = np.zeros((len(truth), len(truth.classes)), np.int64)
            np.add.at(counts, (images, labels), 1)
            return counts

        kept, correct = self._rows[above], self._rows[above & self._is_correct]
        return Counts(
            table(truth.owners[real], truth.objects.labels[real]),
            table(images[kept], found.labels[kept]),
            table(images[correct], found.labels[correct]),
        )

    def confusion(self, threshold: float) -> NDArray[np.int64]:
        """(K + 1, K + 1): true classes by predicted ones, with the background last."""
        # hotcoco's matrix would count a detection in a crowd as false, so those are taken out.
        rows, whole = np.sort(self._rows[self._scores > threshold]), self.evaluation
        images, found, classes = whole.predictions
        kept = Evaluation(
            whole.truth, Predictions(images[rows], found[rows], classes), "bbox", whole.cap
        )
        return kept.matched.confusion_matrix(0.5)["matrix"].astype(np.int64)

    def figures(self) -> dict[str, Any]:
        """The threshold, and for each class its precision, recall and the error in counts there."""
        true, found, correct = self.counts(self.threshold or 0)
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
        return {
            "score": self.threshold,
            "F1": float(self.f1_curve[3].max(initial=0)),
            "per_class": per_class,
        }


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None
