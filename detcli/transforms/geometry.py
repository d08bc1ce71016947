"""Where an image lies in the network's input. Training and prediction share this."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.config.model import InputSpec
from detcli.structures.affine import scaling, translation
from detcli.structures.instances import Objects


class Placement(NamedTuple):
    """Where an image lies in the network's input, the `canvas`. Sizes are height, width."""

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
        """Where the image ends in the canvas, below and to the right. Boxes are clipped there."""
        return self.top + self.resized[0], self.left + self.resized[1]

    @property
    def window(self) -> tuple[slice, slice]:
        """The rows and columns of the canvas that the image covers."""
        bottom, right = self.extent
        return slice(self.top, bottom), slice(self.left, right)

    def to_original(self, found: Objects) -> Objects:
        """Move detections from the input's pixels to the image's own, and clip them to it."""
        scale_y, scale_x = np.divide(self.original, self.resized)
        # The padding goes first, so that a box at the image's edge comes to lie at exactly 0.
        unpadded = found.transformed(translation(-self.left, -self.top))
        return unpadded.transformed(scaling(scale_x, scale_y), self.original)


def place(size: tuple[int, int], input: InputSpec) -> Placement:
    """Place an image of `size`, height by width, by the model's rule.

    `fit` and `torchvision` keep the aspect, hold the long and short sides to those of the input
    size, and pad to the size divisor. `letterbox` and `stretch` fill the input size exactly.
    """
    height, width = size
    input_width, input_height = input.size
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
    if fixed := input.fixed_canvas:
        scale = min(scale, fixed[0] / height, fixed[1] / width)
    rounding = 0.5 if input.resize == "fit" else 0  # torchvision rounds down.
    resized = (max(int(height * scale + rounding), 1), max(int(width * scale + rounding), 1))
    if input.like_transformers:
        resized = _size_in_transformers(size, scale, input.size_divisor)
    padded_height, padded_width = (round_up(side, to=input.size_divisor) for side in resized)
    return Placement(size, resized, fixed or (padded_height, padded_width))


def _size_in_transformers(size: tuple[int, int], scale: float, divisor: int) -> tuple[int, int]:
    """The size that `transformers` resizes to. It shrinks each side to the divisor, not pads."""
    # It rounds the short side, and the long one down. 1e-6 keeps a whole number just missed.
    sides = (int(side * scale + (0.5 if side == min(size) else 1e-6)) for side in size)
    height, width = (max(side - side % divisor, divisor) for side in sides)
    return height, width


def scales_to_input(sizes: NDArray[np.int64], input: InputSpec) -> NDArray[np.float64]:
    """(N, 2): the factors on x and y for images of `sizes`, (N, 2) of height and width."""
    if input.crop:
        sizes, input = np.full_like(sizes, input.crop), square_input(input)
    distinct, inverse = np.unique(sizes, axis=0, return_inverse=True)
    matrices = [place((height, width), input).matrix for height, width in distinct.tolist()]
    return np.array([matrix.diagonal()[:2] for matrix in matrices]).reshape(-1, 2)[inverse.ravel()]


def square_input(input: InputSpec) -> InputSpec:
    """The input for a tile or a crop. Under `fit`, it is scaled as a photo's long side is."""
    if input.fills_size:
        return input
    return input.replace(size=(max(input.size),) * 2)


def round_up(value: float, to: int) -> int:
    """The first multiple of `to` that is at least `value`."""
    return math.ceil(value / to) * to
