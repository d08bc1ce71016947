"""Thresholds and duplicate removal for models that detcli has neither trained nor validated.

Their labels cannot be measured. Few datasets stack classes, so an object gets one class. Nesting
and overlapping masks are common, so they are left alone unless the labels are known.
"""

from detcli.config.predict import PredictConfig

_IMPORTED = PredictConfig(score=0.5, allow_stacked=False, allow_nested=True, allow_overlap=True)

DARKNET = _IMPORTED.replace(score=0.25, nms_iou=0.45)
TORCHVISION = _IMPORTED
# The threshold is that of torchvision's own tutorial.
TORCHVISION_COCO = _IMPORTED.replace(score=0.75)
# In COCO, one person's box often lies inside another's, but hardly ever one mask in another.
TORCHVISION_COCO_MASKS = TORCHVISION_COCO.replace(allow_nested=False)

# These score by a softmax, which is very sure even of a second or third query on one object. The
# threshold is that of DETR's model card.
_SOFTMAX = _IMPORTED.replace(score=0.9)
HUB_BY_TYPE = {
    "detr": _SOFTMAX,
    "yolos": _SOFTMAX,
    "table-transformer": _SOFTMAX.replace(allow_stacked=True),  # A table's header is also a row.
}
# The others score each class by a sigmoid. They seldom find an object twice, so NMS is mild.
HUB = _IMPORTED.replace(nms_iou=0.7)
