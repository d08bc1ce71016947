"""The twelve COCO metrics, for all classes and for each, computed by hotcoco."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import hotcoco
import numpy as np
from numpy.typing import NDArray

from detcli.datasets.dataset import ANY_CLASS, Dataset
from detcli.results.predictions import Predictions
from detcli.structures import rle

IouType = Literal["bbox", "segm"]
Metrics = dict[str, Any]
Array = NDArray[Any]

# Each metric: precision or recall, then its index in the COCO API's IoUs, areas and maxDets.
_ALL = slice(None)
_METRICS = {
    "AP": ("precision", _ALL, 0, 2),
    "AP50": ("precision", 0, 0, 2),
    "AP75": ("precision", 5, 0, 2),
    "APs": ("precision", _ALL, 1, 2),
    "APm": ("precision", _ALL, 2, 2),
    "APl": ("precision", _ALL, 3, 2),
    "AR1": ("recall", _ALL, 0, 0),
    "AR10": ("recall", _ALL, 0, 1),
    "AR100": ("recall", _ALL, 0, 2),
    "ARs": ("recall", _ALL, 1, 2),
    "ARm": ("recall", _ALL, 2, 2),
    "ARl": ("recall", _ALL, 3, 2),
}
METRIC_NAMES = tuple(_METRICS)


class Matches(NamedTuple):
    """What each of D detections coco_eval. One in a crowd, or past the cap, counts neither way."""

    is_counted: NDArray[np.bool_]
    objects: NDArray[np.int64]  # the row of the true object that it found, or -1


class CocoEvaluator:
    """Matches predictions to the ground truth, by boxes or masks. Classes are paired by name."""

    def __init__(
        self, truth: Dataset, predictions: Predictions, iou_type: IouType, max_detections: int
    ) -> None:
        self.truth, self.iou_type, self.max_detections = truth, iou_type, max_detections
        self.predictions = _relabel(truth, predictions, iou_type)
        self.image_ids = _image_ids(truth)
        # A region that is ignored whatever the class becomes a crowd of every class.
        copies = np.where(truth.objects.labels == ANY_CLASS, len(truth.classes), 1)
        self._true_rows = np.repeat(np.arange(len(copies)), copies)
        self.coco_eval = hotcoco.COCOeval(self._coco_truth(), self._coco_detections(), iou_type)
        self.coco_eval.params.max_dets = [1, min(10, max_detections), max_detections]
        self.coco_eval.evaluate()

    @cached_property
    def accumulated(self) -> dict[str, Any]:
        """The COCO API's tables of `precision` and `recall`."""
        self.coco_eval.accumulate()
        return self.coco_eval.eval or {}

    @cached_property
    def tide_errors(self) -> dict[str, Any]:
        """hotcoco's errors by type, at IoU 0.5."""
        return self.coco_eval.tide_errors(pos_thr=0.5, bg_thr=0.1)

    def matches(self, iou: float) -> Matches:
        """The matches at one of COCO's ten IoU thresholds."""
        diagnosis = self.coco_eval.image_diagnostics(iou_thr=iou, score_thr=1)
        is_counted = np.zeros(len(self.scores), np.bool_)
        is_counted[_rows(diagnosis["dt_status"])] = True
        objects, pairs = np.full(len(self.scores), -1), diagnosis["dt_match"]
        objects[_rows(pairs)] = self._true_rows[_rows(pairs.values())]
        return Matches(is_counted, np.where(is_counted, objects, -1))

    @property
    def is_scored(self) -> NDArray[np.bool_]:
        """(M,): the true objects that are there to be found."""
        objects = self.truth.objects
        return ~objects.crowd & (objects.has_mask if self.iou_type == "segm" else True)

    def object_counts(self) -> dict[str, int]:
        """The number of objects that each class is scored on."""
        classes, labels = self.truth.classes, self.truth.objects.labels[self.is_scored]
        return dict(zip(classes, np.bincount(labels, minlength=len(classes)).tolist(), strict=True))

    def summarize(self) -> Metrics:
        """The twelve metrics, overall and `per_class`: 0 to 1, or None with no object to score."""
        overall: Metrics = {}
        per_class: Metrics = {name: {} for name in self.truth.classes}
        for metric, (table, ious, areas, cap) in _METRICS.items():
            # A column for each class. It is -1 throughout where the class has no such object.
            values = self.accumulated[table][ious, ..., areas, cap].reshape(-1, len(per_class))
            defined = values[values >= 0]
            overall[metric] = float(defined.mean()) if defined.size else None
            for own, mean in zip(per_class.values(), values.mean(0).tolist(), strict=True):
                own[metric] = mean if mean >= 0 else None
        return {**overall, "per_class": per_class}

    def _coco_truth(self) -> hotcoco.COCO:
        truth, objects = self.truth, self.truth.objects
        rows = self._true_rows
        labels, owners = objects.labels[rows], truth.image_indices[rows]
        labels[labels == ANY_CLASS] = np.arange((labels == ANY_CLASS).sum()) % len(truth.classes)
        crowd, masks = objects.crowd[rows], None
        if self.iou_type == "segm":
            # With no mask to compare, an object's box is a region that is ignored.
            crowd = crowd | ~objects.has_mask[rows]
            masks = [
                self._true_mask(row, image)
                for row, image in zip(rows.tolist(), owners.tolist(), strict=True)
            ]
        boxes, areas = objects.boxes[rows], objects.areas[rows]
        return self._to_coco(owners, labels, boxes, area=areas, iscrowd=crowd, segmentation=masks)

    def _true_mask(self, row: int, image: int) -> Any:
        objects = self.truth.objects
        if rings := objects.polygons[row]:
            return [ring.ravel().tolist() for ring in rings]
        x1, y1, x2, y2 = objects.boxes[row].tolist()
        return self.truth.rle(row, image) or [[x1, y1, x2, y1, x2, y2, x1, y2]]

    def _coco_detections(self) -> hotcoco.COCO:
        images, found, _ = self.predictions
        table = np.column_stack(
            [self.image_ids[images], _as_xywh(found.boxes), self.scores, found.labels + 1]
        )
        empty = self._to_coco(images[:0], images[:0], found.boxes[:0])
        if self.iou_type == "bbox" or not len(found):
            return empty.load_res(table)
        assert found.masks is not None
        masks = found.masks.tolist()
        detections = empty.load_res(table, segmentation=masks)
        detections.update_anns(ids=np.arange(len(found)) + 1, area=rle.areas(masks))
        return detections

    @property
    def scores(self) -> Array:
        """(D,): the scores that rank the detections. Masks are ranked by their own, if any."""
        found = self.predictions.found
        by_mask = self.iou_type == "segm" and found.mask_scores is not None
        return np.asarray(found.mask_scores if by_mask else found.scores, np.float64)

    def _to_coco(self, images: Array, labels: Array, boxes: Array, **columns: Any) -> hotcoco.COCO:
        """Build a COCO dataset of these objects. `columns` are further fields of annotations."""
        frames = zip(self.image_ids.tolist(), self.truth.images.sizes.tolist(), strict=True)
        return hotcoco.COCO.from_arrays(
            [{"id": key, "height": height, "width": width} for key, (height, width) in frames],
            [{"id": key, "name": name} for key, name in enumerate(self.truth.classes, start=1)],
            self.image_ids[images],
            labels + 1,
            _as_xywh(boxes),
            **columns,
        )


def coco_evaluators(truth: Dataset, predictions: Predictions, cap: int) -> list[CocoEvaluator]:
    """An evaluator of the boxes and, where both sides have masks, one of those."""
    has_masks = truth.has_masks and predictions.found.masks is not None
    iou_types: list[IouType] = ["bbox", "segm"] if has_masks else ["bbox"]
    return [CocoEvaluator(truth, predictions, iou_type, cap) for iou_type in iou_types]


def coco_metrics(evaluators: list[CocoEvaluator]) -> Metrics:
    """Each evaluator's metrics under its IoU type, and the cap on detections."""
    metrics: Metrics = {evaluator.iou_type: evaluator.summarize() for evaluator in evaluators}
    return {**metrics, "max_detections": evaluators[0].max_detections}


def _rows(ids: Collection[int]) -> NDArray[np.int64]:
    """The rows of COCO annotation ids, which count from 1."""
    return np.fromiter(ids, np.int64, len(ids)) - 1


def _relabel(truth: Dataset, predictions: Predictions, iou_type: IouType) -> Predictions:
    """Give predictions the dataset's labels, and drop those that cannot be scored."""
    positions = {name: label for label, name in enumerate(truth.classes)}
    images, found, classes = predictions
    labels = np.array([positions.get(name, -1) for name in classes], np.int64)[found.labels]
    kept = labels >= 0
    if iou_type == "segm" and found.masks is not None:
        kept &= found.masks.astype(bool)
    return Predictions(images[kept], replace(found, labels=labels)[kept], truth.classes)


def _image_ids(truth: Dataset) -> NDArray[np.int64]:
    """Number the images in the order of the file's own ids, by which the COCO API breaks ties."""
    ids = truth.images.ids.texts()
    return np.lexsort([np.array(ids, str), truth.images.ids.lengths]).argsort() + 1


def _as_xywh(boxes: Array) -> NDArray[np.float64]:
    """Convert to COCO's boxes. Rounding restores a file's exact widths, so tied IoUs stay tied."""
    boxes = boxes.astype(np.float64)
    return np.hstack([boxes[:, :2], (boxes[:, 2:] - boxes[:, :2]).round(9)])
