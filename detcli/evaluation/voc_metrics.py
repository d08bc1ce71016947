"""Pascal VOC's AP at IoU 0.5, by the rules of its development kit."""

from typing import Any

import numpy as np
from hotcoco import mask as hotcoco_mask
from numpy.typing import NDArray

from detcli.datasets.dataset import ANY_CLASS
from detcli.evaluation.coco_metrics import CocoEvaluator, Metrics


def voc_metrics(evaluator: CocoEvaluator) -> Metrics:
    """VOC's metrics: `AP` is the area under the curve (2010), `AP11` 11 points of it (2007)."""
    truth, labels = evaluator.truth, evaluator.predictions.found.labels
    ignored = truth.objects.difficult | truth.objects.crowd
    order = np.argsort(-evaluator.scores, kind="stable")
    matches = _match(evaluator)[order]
    # A detection of a difficult object counts neither way. Of any other, only the first is right.
    counted = ~np.append(ignored, False)[matches]
    is_first = np.zeros(len(matches), np.bool_)
    is_first[np.unique(matches, return_index=True)[1]] = True
    is_correct = is_first & (matches >= 0)

    per_class = {
        name: _average_precisions(
            is_correct[counted & (labels[order] == label)],
            int((~ignored & (truth.objects.labels == label)).sum()),
        )
        for label, name in enumerate(truth.classes)
    }
    scored = [row for row in per_class.values() if row["AP"] is not None]
    means = {
        name: float(np.mean([row[name] for row in scored])) if scored else None
        for name in ("AP", "AP11")
    }
    return {**means, "per_class": per_class}


def _match(evaluator: CocoEvaluator) -> NDArray[np.int64]:
    """For each detection, the object of its class that it overlaps most, if by half; or else -1."""
    truth, (images, found, _) = evaluator.truth, evaluator.predictions
    matches, order = np.full(len(found), -1), np.argsort(images, kind="stable")
    by_image = np.split(order, np.searchsorted(images[order], range(1, len(truth))))
    for image, rows in enumerate(by_image):
        objects = truth.instances(image, with_masks=False)
        if len(rows) and len(objects):
            ious = hotcoco_mask.bbox_iou(
                _as_voc_xywh(found.boxes[rows]), _as_voc_xywh(objects.boxes), [0] * len(objects)
            )
            alike = (found.labels[rows, None] == objects.labels) | (objects.labels == ANY_CLASS)
            ious = ious * alike
            matches[rows] = np.where(ious.max(1) >= 0.5, truth.starts[image] + ious.argmax(1), -1)
    return matches


def _as_voc_xywh(boxes: NDArray[Any]) -> NDArray[np.float64]:
    """Convert to x, y, width, height as the kit does, which counts a box's last pixel too."""
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2] + 1]).astype(np.float64)


def _average_precisions(is_correct: NDArray[np.bool_], objects: int) -> dict[str, Any]:
    if not objects:
        return {"AP": None, "AP11": None}
    correct = is_correct.cumsum()
    precision = correct / np.arange(1, len(correct) + 1)
    envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
    at_tenths = envelope[np.searchsorted(10 * correct, np.arange(11) * objects)]
    return {"AP": float(envelope[:-1][is_correct].sum() / objects), "AP11": float(at_tenths.mean())}
