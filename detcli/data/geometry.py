"""Where an image lies in the network's input. Training and prediction share this."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.config.model import InputConfig
from detcli.config.section import settled
from detcli.masks import scaling, translation

# The coarsest stride of every network.
ALIGNMENT = 32
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Placement(NamedTuple):
    """Sizes are height, width."""

    original: tuple[int, int]
    resized: tuple[int, int]
    canvas: tuple[int, int]
    top: int = 0
    left: int = 0

    @property
    def matrix(self) -> NDArray[np.float64]:
        """(3, 3), from the image's pixels to the input's."""
        scale_y, scale_x = np.divide(self.resized, self.original)
        return translation(self.left, self.top) @ scaling(scale_x, scale_y)

    @property
    def extent(self) -> tuple[int, int]:
        """The size of the part of the canvas that boxes are clipped to."""
        return self.top + self.resized[0], self.left + self.resized[1]

    def to_original(self, boxes: NDArray[Any]) -> NDArray[np.float32]:
        """(N, 4) boxes of the input, in the image's own pixels and clipped to it."""
        height, width = self.original
        scales = np.divide(self.original, self.resized, dtype=np.float32)[::-1]
        moved = (boxes - np.array([self.left, self.top] * 2, np.float32)) * np.tile(scales, 2)
        return moved.clip(0, np.array([width, height] * 2, np.float32))


def place(size: tuple[int, int], input: InputConfig) -> Placement:
    """Place an image of `size`, height by width, by the model's rule.

    `fit` and `torchvision` keep the aspect, hold the long and short sides to those of the input
    size, and pad to a multiple of 32. `letterbox` and `stretch` fill the input size exactly.
    """
    height, width = size
    input_width, input_height = settled(input.size)
    canvas = (input_height, input_width)
    if input.resize == "stretch":
        return Placement(size, canvas, canvas)
    if input.resize == "letterbox":
        if input_width * height < input_height * width:
            resized = (max(height * input_width // width, 1), input_width)
        else:
            resized = (input_height, max(width * input_height // height, 1))
        top, left = (input_height - resized[0]) // 2, (input_width - resized[1]) // 2
        return Placement(size, resized, canvas, top, left)
    scale = min(min(canvas) / min(size), max(canvas) / max(size))
    half = 0.5 if input.resize == "fit" else 0
    resized = (max(int(height * scale + half), 1), max(int(width * scale + half), 1))
    return Placement(size, resized, (aligned(resized[0]), aligned(resized[1])))


def scales_to_input(sizes: NDArray[np.int64], input: InputConfig) -> NDArray[np.float64]:
    """(N, 2): the factors on x and y for images of `sizes`, (N, 2) of height and width."""
    if input.crop:
        sizes, input = np.full_like(sizes, input.crop), square_input(input)
    distinct, inverse = np.unique(sizes, axis=0, return_inverse=True)
    matrices = [place((height, width), input).matrix for height, width in distinct.tolist()]
    return np.array([matrix.diagonal()[:2] for matrix in matrices]).reshape(-1, 2)[inverse.ravel()]


def square_input(input: InputConfig) -> InputConfig:
    """The input for a tile or a crop. Under `fit`, it is scaled as a photo's long side is."""
    if input.resize in ("letterbox", "stretch"):
        return input
    return input.model_copy(update={"size": (max(settled(input.size)),) * 2})


def aligned(side: int) -> int:
    return -(-side // ALIGNMENT) * ALIGNMENT


def fill_colour(input: InputConfig) -> tuple[float, float, float]:
    """Darknet pads with grey. The ImageNet mean is zero once a ResNet has normalised it."""
    return (0.5, 0.5, 0.5) if input.resize in ("letterbox", "stretch") else IMAGENET_MEAN
