"""The twelve COCO figures, for all classes and for each, computed by hotcoco."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import hotcoco
import numpy as np
from numpy.typing import NDArray

from detcli.datasets.dataset import ANY_CLASS, Dataset
from detcli.results.predictions import Predictions
from detcli.structures import rle

Kind = Literal["bbox", "segm"]
Figures = dict[str, Any]

# Each figure: precision or recall, the IoU thresholds, the range of areas, and the cap per image.
_EVERY = slice(None)
_FIGURES = {
    "AP": ("precision", _EVERY, 0, 2),
    "AP50": ("precision", 0, 0, 2),
    "AP75": ("precision", 5, 0, 2),
    "APs": ("precision", _EVERY, 1, 2),
    "APm": ("precision", _EVERY, 2, 2),
    "APl": ("precision", _EVERY, 3, 2),
    "AR1": ("recall", _EVERY, 0, 0),
    "AR10": ("recall", _EVERY, 0, 1),
    "AR100": ("recall", _EVERY, 0, 2),
    "ARs": ("recall", _EVERY, 1, 2),
    "ARm": ("recall", _EVERY, 2, 2),
    "ARl": ("recall", _EVERY, 3, 2),
}
FIGURE_NAMES = tuple(_FIGURES)


class Verdicts(NamedTuple):
    """Each is (D,). A detection in a crowd, or past the cap, counts neither way."""

    is_counted: NDArray[np.bool_]
    objects: NDArray[np.int64]  # the row of the true object that it found, or -1


class Evaluation:
    """Predictions matched to the truth, by boxes or by masks. Classes are matched by name."""

    def __init__(self, truth: Dataset, predictions: Predictions, kind: Kind, cap: int) -> None:
        self.truth, self.kind, self.cap = truth, kind, cap
        self.predictions = _in_classes_of(truth, predictions, kind)
        self.image_ids = _image_ids(truth)
        # A region that is ignored whatever the class becomes a crowd of every class.
        copies = np.where(truth.objects.labels == ANY_CLASS, len(truth.classes), 1)
        self._true_rows = np.repeat(np.arange(len(copies)), copies)
        self.matched = hotcoco.COCOeval(self._true_objects(), self._detections(), kind)
        self.matched.params.max_dets = [min(1, cap), min(10, cap), cap]
        self.matched.evaluate()

    @cached_property
    def curves(self) -> dict[str, Any]:
        """The COCO API's tables of `precision` and `recall`."""
        self.matched.accumulate()
        return self.matched.eval or {}

    @cached_property
    def tide(self) -> dict[str, Any]:
        """The errors by kind, at IoU 0.5."""
        return self.matched.tide_errors(pos_thr=0.5, bg_thr=0.1)

    def verdicts(self, iou: float) -> Verdicts:
        """How the matching at one of the ten IoUs went."""
        diagnosis = self.matched.image_diagnostics(iou_thr=iou, score_thr=1)
        statuses, matches = diagnosis["dt_status"], diagnosis["dt_match"]
        is_counted = np.zeros(len(self.scores), np.bool_)
        is_counted[np.fromiter(statuses, np.int64, len(statuses)) - 1] = True
        objects = np.full(len(self.scores), -1)
        detections, found = (
            np.fromiter(ids, np.int64, len(matches)) - 1 for ids in (matches, matches.values())
        )
        objects[detections] = self._true_rows[found]
        return Verdicts(is_counted, np.where(is_counted, objects, -1))

    @property
    def is_scored(self) -> NDArray[np.bool_]:
        """(M,): the true objects that are there to be found."""
        objects = self.truth.objects
        return ~objects.crowd & (objects.has_mask if self.kind == "segm" else True)

    def figures(self) -> Figures:
        """Fractions from 0 to 1, and None where there is no object to score."""
        overall: Figures = {}
        per_class: Figures = {name: {} for name in self.truth.classes}
        for figure, (table, thresholds, areas, cap) in _FIGURES.items():
            # A column for each class. It is -1 throughout where the class has no such object.
            values = self.curves[table][thresholds, ..., areas, cap].reshape(-1, len(per_class))
            defined = values[values >= 0]
            overall[figure] = float(defined.mean()) if defined.size else None
            for own, mean in zip(per_class.values(), values.mean(0).tolist(), strict=True):
                own[figure] = mean if mean >= 0 else None
        return {**overall, "per_class": per_class}

    def _true_objects(self) -> hotcoco.COCO:
        truth, objects = self.truth, self.truth.objects
        rows = self._true_rows
        labels, owners = objects.labels[rows], truth.image_indices[rows]
        labels[labels == ANY_CLASS] = np.arange((labels == ANY_CLASS).sum()) % len(truth.classes)
        crowd, masks = objects.crowd[rows], None
        if self.kind == "segm":
            # With no mask to compare, an object's box is a region that is ignored.
            crowd = crowd | ~objects.has_mask[rows]
            masks = [
                self._true_mask(row, image)
                for row, image in zip(rows.tolist(), owners.tolist(), strict=True)
            ]
        return self._table(owners, labels, objects.boxes[rows], objects.areas[rows], crowd, masks)

    def _true_mask(self, row: int, image: int) -> Any:
        objects = self.truth.objects
        if rings := objects.polygons[row]:
            return [ring.ravel().tolist() for ring in rings]
        x1, y1, x2, y2 = objects.boxes[row].tolist()
        return self.truth.rle(row, image) or [[x1, y1, x2, y1, x2, y2, x1, y2]]

    def _detections(self) -> hotcoco.COCO:
        images, found, _ = self.predictions
        table = np.column_stack(
            [self.image_ids[images], _as_xywh(found.boxes), self.scores, found.labels + 1]
        )
        empty = self._table(images[:0], images[:0], found.boxes[:0], None, None, None)
        if self.kind == "bbox" or not len(found):
            return empty.load_res(table)
        assert found.masks is not None
        masks = found.masks.tolist()
        detections = empty.load_res(table, segmentation=masks)
        detections.update_anns(ids=np.arange(len(found)) + 1, area=rle.areas(masks))
        return detections

    @property
    def scores(self) -> NDArray[Any]:
        """What the detections are ranked by."""
        found = self.predictions.found
        by_mask = self.kind == "segm" and found.mask_scores is not None
        return np.asarray(found.mask_scores if by_mask else found.scores, np.float64)

    def _table(
        self,
        images: NDArray[Any],
        labels: NDArray[Any],
        boxes: NDArray[Any],
        areas: NDArray[Any] | None,
        crowd: NDArray[Any] | None,
        masks: list[Any] | None,
    ) -> hotcoco.COCO:
        frames = zip(self.image_ids.tolist(), self.truth.images.sizes.tolist(), strict=True)
        return hotcoco.COCO.from_arrays(
            [{"id": key, "height": height, "width": width} for key, (height, width) in frames],
            [{"id": key, "name": name} for key, name in enumerate(self.truth.classes, start=1)],
            self.image_ids[images],
            labels + 1,
            _as_xywh(boxes),
            area=areas,
            iscrowd=crowd,
            segmentation=masks,
        )


def kinds_of(truth: Dataset, predictions: Predictions) -> list[Kind]:
    return ["bbox", "segm"] if truth.has_masks and predictions.found.masks is not None else ["bbox"]


def _in_classes_of(truth: Dataset, predictions: Predictions, kind: Kind) -> Predictions:
    """The predictions that can be scored, with the truth's labels."""
    positions = {name: label for label, name in enumerate(truth.classes)}
    images, found, classes = predictions
    labels = np.array([positions.get(name, -1) for name in classes], np.int64)[found.labels]
    kept = labels >= 0
    if kind == "segm" and found.masks is not None:
        kept &= found.masks.astype(bool)
    return Predictions(images[kept], replace(found, labels=labels)[kept], truth.classes)


def _image_ids(truth: Dataset) -> NDArray[np.int64]:
    """Whole numbers in the order of the file's own ids, by which the COCO API breaks ties."""
    ids = truth.images.ids.texts()
    return np.lexsort([np.array(ids, str), truth.images.ids.lengths]).argsort() + 1


def _as_xywh(boxes: NDArray[Any]) -> NDArray[np.float64]:
    """Rounding gives back the very widths that a COCO file had, so IoUs tie where they did."""
    boxes = boxes.astype(np.float64)
    return np.hstack([boxes[:, :2], (boxes[:, 2:] - boxes[:, :2]).round(9)])
