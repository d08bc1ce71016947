"""The last step of every detector: from scored boxes to detections."""

import torch
from torch import Tensor

from detcli.config.predict import PredictConfig
from detcli.ops import batched_nms, nms
from detcli.structures.instances import Instances


def select_detections(
    boxes: Tensor, scores: Tensor, options: PredictConfig, wanted: Tensor | None = None
) -> Instances[Tensor]:
    """Boxes are (N, K, 4) and scores (N, K). Every class over the threshold is a candidate.

    `wanted` is (K,) of booleans. Other classes are left out, and so take no room under the cap.
    """
    is_candidate = scores > options.threshold
    # Where classes suppress one another, the others must first win their own objects.
    if wanted is not None and not options.class_agnostic:
        is_candidate = is_candidate & wanted
    rows, labels = torch.nonzero(is_candidate).unbind(1)
    if options.pre_nms_top_k:
        best = scores[rows, labels].argsort(descending=True, stable=True)[: options.pre_nms_top_k]
        rows, labels = rows[best], labels[best]
    boxes, scores = boxes[rows, labels], scores[rows, labels]
    if options.class_agnostic:
        kept = nms(boxes, scores, options.nms_iou)
        kept = kept if wanted is None else kept[wanted[labels[kept]]]
    else:
        kept = batched_nms(boxes, scores, labels, options.nms_iou)
    return Instances(boxes, labels, scores)[kept[: options.detection_cap]]
