"""What training, evaluation and inference know of a model, whatever its family."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from detcli.config.predict import PredictConfig
from detcli.models.backbones.interface import Backbone
from detcli.structures.instances import Instances
from detcli.structures.masks import Mask

# In `class_rows`: a row that serves all classes, and one of imported weights that serves none.
SHARED_ROW, SPARE_ROW = -1, -2


class Images(NamedTuple):
    """A batch of inputs, each padded below and to the right to one size."""

    pixels: Tensor  # (N, 3, H, W) of RGB from 0 to 1
    extents: Tensor  # (N, 2): the height and width that are not padding


class Target(NamedTuple):
    """The truth for one image, in the input's pixels."""

    objects: Instances[Tensor]
    weights: Tensor  # (n,): how much each object counts
    masks: Sequence[Mask | None]  # one for each object, or none at all
    crowds: Tensor  # (c, 4): regions that are neither object nor background
    seed: int  # for sampling anchors and regions
    number: int  # of the images before this one in the run


class Model(nn.Module, ABC):
    """A detector. Its family's constructor takes its config section and the number of classes."""

    backbone: Backbone
    predicts_masks: bool = False

    @abstractmethod
    def forward(self, images: Images, targets: Sequence[Target]) -> dict[str, Tensor]:
        """Named losses. Each is the mean over the images of a loss per image, and between them
        they reach every parameter, even when there are no objects."""

    @abstractmethod
    def detect(
        self, images: Images, options: PredictConfig | None = None, wanted: Tensor | None = None
    ) -> list[Instances[Tensor]]:
        """Each image's detections, best first, in the input's pixels.

        `wanted` is (K,) of booleans, for the classes to keep.
        This is tensors only, with no Python branch on the data, so that it can be exported.
        """

    @abstractmethod
    def class_rows(self) -> dict[str, Tensor]:
        """For each layer whose outputs depend on the classes, the label of each output row."""
