"""Box voting (Gidaris and Komodakis, 2015): what NMS drops still knows where the object is."""

from dataclasses import replace

from torch import Tensor

from detcli.ops.box_math import paired_iou
from detcli.structures.instances import Instances

# Only the best slots vote, which bounds the memory. The score threshold plays no part, so that a
# detection has the same box at any threshold.
_VOTERS = 4096
_OWN_VOTE = 1e-9  # for a detection that no voter is near


def voted(found: Instances[Tensor], boxes: Tensor, scores: Tensor, iou: float) -> Instances[Tensor]:
    """Move each detection to the mean of the slots' boxes (S, 4) that overlap it by over `iou`.

    A slot's weight is its score (S, K) for the detection's class.
    """
    voters = scores.amax(1).argsort(descending=True, stable=True)[:_VOTERS]
    boxes, scores = boxes[voters], scores[voters]
    votes = scores.T[found.labels] * (paired_iou(found.boxes[:, None], boxes) > iou)
    # A matrix product would run in half precision or TF32 on a GPU, which moves a box by pixels.
    sums = (votes[:, None] * boxes.T).sum(2) + _OWN_VOTE * found.boxes
    return replace(found, boxes=sums / (votes.sum(1, keepdim=True) + _OWN_VOTE))
