"""Detection ops on compiled kernels. Boxes are (N, 4) of x1, y1, x2, y2 throughout."""

from detcli.ops.overlap import box_iou
from detcli.ops.suppression import batched_nms, nms

__all__ = ["batched_nms", "box_iou", "nms"]
