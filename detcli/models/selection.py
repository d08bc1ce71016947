"""The last step of every detector: from scored boxes to detections."""

import torch
from torch import Tensor

from detcli.config.predict import PredictConfig
from detcli.instances import Instances
from detcli.ops import batched_nms, nms


def select_detections(boxes: Tensor, scores: Tensor, options: PredictConfig) -> Instances[Tensor]:
    """Boxes are (N, K, 4) and scores (N, K). Every class over the threshold is a candidate."""
    rows, labels = torch.nonzero(scores > options.threshold).unbind(1)
    if options.pre_nms_top_k:
        best = scores[rows, labels].argsort(descending=True, stable=True)[: options.pre_nms_top_k]
        rows, labels = rows[best], labels[best]
    boxes, scores = boxes[rows, labels], scores[rows, labels]
    if options.class_agnostic:
        kept = nms(boxes, scores, options.nms_iou)
    else:
        kept = batched_nms(boxes, scores, labels, options.nms_iou)
    return Instances(boxes, labels, scores)[kept[: options.detection_cap]]
