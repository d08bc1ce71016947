"""The objects of one image, true or predicted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from detcli.structures import rle

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", NDArray[Any], "Tensor")


@dataclass(frozen=True, eq=False)
class Instances(Generic[Array]):
    """N objects. Indexing with a slice, indices or booleans filters every field.

    Fields hold tensors inside a model, and NumPy arrays everywhere else.

    Attributes:
        boxes: (N, 4) of x1, y1, x2, y2 in continuous pixels.
        labels: (N,) indices into a list of class names.
        scores: (N,) from 0 to 1, for detections.
        masks: (N,) of COCO's compressed RLE, for detections. Inside a model they are (N, M, M)
            probabilities over each box, and in a dataset `Polygons`, `Bitmap` or None.
        mask_scores: (N,), the score times the predicted quality of the mask.
        crowd: (N,), true for a labelled region that training and evaluation ignore.
    """

    boxes: Array
    labels: Array
    scores: Array | None = None
    masks: Array | None = None
    mask_scores: Array | None = None
    crowd: Array | None = None

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Any) -> "Instances[Array]":
        rows = [index] if isinstance(index, Integral) else index
        return self._map(lambda values: values[rows])

    def dense_masks(self) -> NDArray[np.bool_]:
        """The detections' masks as one (N, H, W) array, which is large for a large image."""
        if self.masks is None:
            raise ValueError("These detections have no masks: the model predicts boxes only.")
        if not len(self):
            return np.zeros((0, 0, 0), np.bool_)
        return np.stack([rle.decode(mask) for mask in self.masks.tolist()])

    def _map(self, change: Callable[[Any], Any]) -> "Instances[Any]":
        values = (getattr(self, field.name) for field in fields(self))
        return Instances(*(None if value is None else change(value) for value in values))


Objects = Instances[NDArray[Any]]


def to_numpy(instances: "Instances[Tensor]") -> Objects:
    return instances._map(lambda values: values.cpu().numpy())


def concatenate(
    parts: Sequence[Instances[Array]], join: Callable[[list[Any]], Any] = np.concatenate
) -> Instances[Array]:
    """Join at least one `Instances`, all with the same fields. For tensors, pass `torch.cat`."""
    columns = ([getattr(part, field.name) for part in parts] for field in fields(Instances))
    joined: list[Any] = [None if rows[0] is None else join(rows) for rows in columns]
    return Instances(*joined)


def object_array(items: Sequence[object]) -> NDArray[np.object_]:
    """An (N,) array of Python objects, so that masks can be indexed like the other fields."""
    return np.fromiter(items, np.object_, len(items))
