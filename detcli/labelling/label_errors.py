"""Finding wrong labels: the places where a model firmly disagrees with them.

A model that was trained briefly on the labels learns what most of them agree on, and not the odd
mistake. So it can audit its own training set.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.config.predict import PredictConfig
from detcli.datasets.checks.consistency import near_duplicates
from detcli.datasets.dataset import Dataset
from detcli.evaluation.duplicates import find_duplicates
from detcli.results.predictions import Predictions
from detcli.structures.box_iou import box_areas, intersection, pairwise_iou
from detcli.structures.instances import Objects, concatenate

Kind = Literal["wrong class", "missing", "spurious", "loose box", "duplicate"]

# From the first IoU a detection is of a label's object, and below the second it is of another.
_SAME_OBJECT, _OTHER_OBJECT = 0.5, 0.15
_DUPLICATE = 0.7
# A model's scores are on a scale of its own. It counts as sure at this percentile of those that it
# gives to labelled objects.
_SURE_PERCENTILE = 75
# A model misses objects and misjudges edges far more often than it is sure of what is not there.
_WEIGHT_OF_SPURIOUS, _WEIGHT_OF_LOOSE = 0.6, 0.8
_LEAST_SCORE = 0.1
_SIMILAR_SCORE = 1.1  # Detections within this factor of one another's score are judged together.


class Finding(NamedTuple):
    """A label that may be wrong. `score` runs from 0 to 1, and ranks the findings."""

    image: int
    kind: Kind
    box: NDArray[Any]
    label: str | None  # None where it is missing
    suggested: str | None
    score: float
    other_box: NDArray[Any] | None = None  # the model's box, or a duplicate's twin


def find_label_errors(
    dataset: Dataset, detections: Sequence[Objects], classes: Sequence[str], options: PredictConfig
) -> list[Finding]:
    """List the labels that may be wrong, the likeliest first.

    `detections` are each image's, best first, and their labels index `classes`. Those that
    `predict` would remove as duplicates under `options` may support a label, but accuse none.
    """
    positions = {name: label for label, name in enumerate(classes)}
    # The model has no opinion on a class that it lacks. The last entry is for ignored regions.
    in_model = np.array([positions.get(name, -1) for name in dataset.classes] + [-1])
    images = []
    for index, found in enumerate(detections):
        is_duplicate = find_duplicates(Predictions.of_images([found], classes), options)
        truth = dataset.instances(index, with_masks=False)
        images.append(_ImageMatches(index, truth, found, is_duplicate, in_model, classes))
    stats = _ScoreStatistics.of(images, len(classes))
    findings = [finding for image in images for finding in image.findings(stats)]
    findings += _duplicates(dataset)
    return sorted((f for f in findings if f.score >= _LEAST_SCORE), key=lambda f: -f.score)


class _ScoreStatistics(NamedTuple):
    """How the model scores labelled objects, by which its other scores are judged."""

    sure_score: float
    recalls: NDArray[Any]  # (K,): the share of each class's labels for which it sees something
    # For each class, the sorted scores of its detections, and of those that lie on some label.
    detected: list[NDArray[Any]]
    labelled: list[NDArray[Any]]

    @classmethod
    def of(cls, images: Sequence["_ImageMatches"], class_count: int) -> "_ScoreStatistics":
        labels = np.concatenate([image.labels for image in images])
        support = np.concatenate([image.support for image in images])
        sure = max(float(np.percentile(support, _SURE_PERCENTILE)) if len(support) else 1, 1e-3)
        # Two more labels, which it misses, keep a class with few from looking reliable.
        totals = np.bincount(labels, minlength=class_count) + 2
        recalls = np.bincount(labels, support > sure / 2, class_count) / totals
        found = concatenate([image.found for image in images])
        assert found.scores is not None
        is_labelled = np.concatenate([image.nearest >= _SAME_OBJECT for image in images])
        by_class = [found.labels == label for label in range(class_count)]
        detected = [np.sort(found.scores[rows]) for rows in by_class]
        labelled = [np.sort(found.scores[rows & is_labelled]) for rows in by_class]
        return cls(sure, recalls, detected, labelled)

    def precision(self, label: int, score: float) -> float:
        """The share of a class's other detections of about this score that lie on a label.

        Where it is low, the model is easily fooled, and one more that has no label means little.
        """
        bounds = [score / _SIMILAR_SCORE, score * _SIMILAR_SCORE]
        labelled, detected = (
            np.diff(np.searchsorted(scores[label], bounds)).item()
            for scores in (self.labelled, self.detected)
        )
        # The detection itself is given the benefit of the doubt.
        return (labelled + 1) / max(detected, 1)

    def confidence(self, score: Any) -> Any:
        """Map scores to 0..1. It still rises past the sure score, so that findings do not tie."""
        return np.tanh(1.5 * score / self.sure_score)


class _ImageMatches:
    """One image's labels against its detections.

    `support` is the model's score for each label, and `nearest` each detection's best IoU with one.
    """

    def __init__(
        self,
        index: int,
        truth: Objects,
        found: Objects,
        is_duplicate: NDArray[np.bool_],
        in_model: NDArray[np.int64],
        classes: Sequence[str],
    ) -> None:
        assert found.scores is not None and truth.crowd is not None
        self._index, self._classes = index, classes
        self.found, self._scores = found, found.scores.astype(np.float64)
        self._is_duplicate = is_duplicate
        self._crowds = truth.boxes[truth.crowd]
        self.nearest = pairwise_iou(truth.boxes, found.boxes).max(0, initial=0)
        is_judged = ~truth.crowd & (in_model[truth.labels] >= 0)
        self._boxes, self.labels = truth.boxes[is_judged], in_model[truth.labels[is_judged]]
        self._ious = pairwise_iou(self._boxes, found.boxes)  # (M, D)
        self._is_same_class = self.labels[:, None] == found.labels
        self._agrees = (self._ious >= _SAME_OBJECT) & self._is_same_class
        self.support = (self._agrees * self._scores).max(1, initial=0)

    def findings(self, stats: _ScoreStatistics) -> Iterator[Finding]:
        for row in range(len(self.labels)):
            yield max(self._possible_errors(row, stats), key=lambda finding: finding.score)
        yield from self._missing(stats)

    def _possible_errors(self, row: int, stats: _ScoreStatistics) -> Iterator[Finding]:
        ious, support, name = self._ious[row], self.support[row], self._classes[self.labels[row]]

        def finding(kind: Kind, score: float, detection: int | None = None) -> Finding:
            if detection is None:
                return Finding(self._index, kind, self._boxes[row], name, None, score)
            suggested = self._classes[self.found.labels[detection]]
            box = self.found.boxes[detection]
            return Finding(self._index, kind, self._boxes[row], name, suggested, score, box)

        is_near = ious >= _OTHER_OBJECT
        anything = stats.confidence((is_near * self._scores).max(initial=0))
        reliability = stats.recalls[self.labels[row]]
        yield finding("spurious", _WEIGHT_OF_SPURIOUS * reliability * (1 - anything) ** 2)

        # A detection that fits some label is no evidence against its neighbours.
        is_unexplained = ~self._agrees.any(0) & ~self._is_duplicate
        is_same_class = self._is_same_class[row]
        for kind, weight, is_evidence in (
            ("wrong class", 1, (ious >= _SAME_OBJECT) & ~is_same_class),
            ("loose box", _WEIGHT_OF_LOOSE, is_near & is_same_class),
        ):
            evidence = self._scores * (is_evidence & is_unexplained)
            if evidence.any():
                best = int(evidence.argmax())
                lead = evidence[best] / (evidence[best] + support)
                misfit = 1 - ious[best] if kind == "loose box" else 1
                score = weight * misfit * lead**2 * stats.confidence(evidence[best])
                yield finding(kind, score, best)  # type: ignore[arg-type]

    def _missing(self, stats: _ScoreStatistics) -> Iterator[Finding]:
        boxes, confidences, nearest = self.found.boxes, stats.confidence(self._scores), self.nearest
        is_ignored = (intersection(self._crowds[:, None], boxes) > box_areas(boxes) / 2).any(0)
        # Beside a label that has its own detection, another may well be a neighbour. Beside one
        # that has none, it is that label's box or class that is in doubt.
        is_undetected = self.support[:, None] < self._scores / 2
        explains = (is_undetected & self._is_same_class & (self._ious >= _OTHER_OBJECT)).any(0)
        is_free = (nearest < _SAME_OBJECT) & ~explains & ~is_ignored & (confidences >= _LEAST_SCORE)
        is_free &= ~self._is_duplicate
        named: list[int] = []
        for row in np.flatnonzero(is_free).tolist():
            # One object may be detected as several classes, and is named once.
            if not (pairwise_iou(boxes[named], boxes[row : row + 1]) >= _SAME_OBJECT).any():
                named.append(row)
                label = self.found.labels[row]
                score = confidences[row] * (1 - nearest[row] / _SAME_OBJECT)
                score *= stats.precision(label, self._scores[row])
                # What fools the model once in a photo tends to fool it again, and the first finding
                # already leads to that photo.
                score /= np.sqrt(np.count_nonzero(self.found.labels[named] == label))
                yield Finding(self._index, "missing", boxes[row], None, self._classes[label], score)


def _duplicates(dataset: Dataset) -> Iterator[Finding]:
    boxes, owners = dataset.objects.boxes, dataset.image_indices
    for first, second in near_duplicates(dataset, _DUPLICATE):
        name = dataset.classes[dataset.objects.labels[second]]
        iou = pairwise_iou(boxes[[first]], boxes[[second]]).item()
        yield Finding(int(owners[first]), "duplicate", boxes[second], name, None, iou, boxes[first])
