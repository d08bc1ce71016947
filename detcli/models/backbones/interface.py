"""What a model knows of its backbone."""

from abc import ABC, abstractmethod

from torch import Tensor, nn


class Backbone(nn.Module, ABC):
    """Turns images into feature maps. `channels` and `strides` describe them, finest first.

    What images must look like to suit it is needed where there is no PyTorch, so the size divisor,
    the normalisation and the padding colour are on its config, a `BackboneConfig`.
    """

    channels: list[int]
    strides: list[int]
    # Whether it is only the first layers of a network, which must learn to do the work of the rest.
    is_shallow: bool = False

    @abstractmethod
    def forward(self, pixels: Tensor) -> list[Tensor]:
        """(N, 3, H, W) of RGB from 0 to 1 gives maps of (N, channels, H / stride, W / stride)."""

    def load_pretrained(self) -> bool:
        """Load the weights that its config names, and say whether it names any."""
        return False
