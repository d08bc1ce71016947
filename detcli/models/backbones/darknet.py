"""A Darknet body, built from its list of layers."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detcli.config.yolov2 import ConvLayer, DarknetConfig, MaxPoolLayer, ReorgLayer, RouteLayer
from detcli.errors import UsageError
from detcli.models.backbones.interface import Backbone, early_to_late
from detcli.models.layers.conv_norm_act import ConvNormAct


class MaxPool(nn.Module):
    """Darknet's max pool, which pads so that a side of n becomes one of ceil(n / stride)."""

    def __init__(self, layer: MaxPoolLayer) -> None:
        super().__init__()
        self.size, self.stride = layer.size, layer.stride

    def forward(self, features: Tensor) -> Tensor:
        if self.size == self.stride == 2:  # The same, without a copy.
            return F.max_pool2d(features, 2, ceil_mode=True)
        padding = ((self.size - 1) // 2, self.size // 2)
        return F.max_pool2d(F.pad(features, padding * 2, value=-torch.inf), self.size, self.stride)


class Reorg(nn.Module):
    """The passthrough layer. Its order of values is Darknet's, and not `pixel_unshuffle`'s."""

    def __init__(self, layer: ReorgLayer) -> None:
        super().__init__()
        self.stride = layer.stride

    def forward(self, features: Tensor) -> Tensor:
        """(N, C, H, W) to (N, C s s, H / s, W / s)."""
        images, channels, height, width = features.shape
        s = self.stride
        blocks = features.reshape(images, channels // (s * s), height, s, width, s)
        shuffled = blocks.permute(0, 3, 5, 1, 2, 4)
        return shuffled.reshape(images, channels * s * s, height // s, width // s)


class Darknet(Backbone):
    """All layers of a Darknet network but its last, which is the model's output layer.

    It gives one feature map. A route layer concatenates the outputs of earlier layers.
    """

    def __init__(self, config: DarknetConfig, image_channels: int = 3) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        self.routes: dict[int, list[int]] = {}
        width, stride = image_channels, 1
        widths, strides = list[int](), list[int]()
        for index, layer in enumerate(config.layers[:-1]):
            match layer:
                case ConvLayer(filters=int(filters)):
                    self.layers.append(conv_block(layer, width, filters, config.norm_eps))
                    width, stride = filters, stride * layer.stride
                case MaxPoolLayer():
                    self.layers.append(MaxPool(layer))
                    stride *= layer.stride
                case ReorgLayer():
                    self.layers.append(Reorg(layer))
                    width, stride = width * layer.stride**2, stride * layer.stride
                case RouteLayer():
                    self.layers.append(nn.Identity())
                    # A negative source counts back from this layer.
                    sources = [source if source >= 0 else index + source for source in layer.layers]
                    self.routes[index] = sources
                    width, stride = sum(widths[source] for source in sources), strides[sources[0]]
            widths.append(width)
            strides.append(stride)
        self.channels, self.strides = [width], [stride]
        self._routed = {source for sources in self.routes.values() for source in sources}
        convs = [index for index, layer in enumerate(self.layers) if isinstance(layer, ConvNormAct)]
        self._watched = early_to_late(convs)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        features, saved = pixels, dict[int, Tensor]()
        for index, layer in enumerate(self.layers):
            if index in self.routes:
                features = torch.cat([saved[source] for source in self.routes[index]], dim=1)
            features = layer(features)
            if index in self._routed:
                saved[index] = features
        return [features]

    def watched_layers(self) -> list[nn.Module]:
        return [self.layers[index] for index in self._watched]


def conv_block(layer: ConvLayer, inputs: int, outputs: int, eps: float) -> ConvNormAct:
    """The module for a `[convolutional]` layer with so many channels in and out."""
    return ConvNormAct(
        inputs,
        outputs,
        layer.size,
        layer.stride,
        padding=layer.padding,
        groups=layer.groups,
        batch_norm=layer.batch_norm,
        eps=eps,
        activation=layer.activation,
    )


def grid_size(config: DarknetConfig, size: tuple[int, int]) -> tuple[int, int]:
    """The output's width and height for an input of `size`, if the layers fit together at it."""
    shapes: list[tuple[int, ...]] = []
    channels, sides = 3, list(size)
    for index, layer in enumerate(config.layers):
        fits = True
        match layer:
            case ConvLayer():
                padding = layer.size // 2 if layer.padding is None else layer.padding
                sides = [(side + 2 * padding - layer.size) // layer.stride + 1 for side in sides]
                fits = channels % layer.groups == (layer.filters or 0) % layer.groups == 0
                channels = layer.filters or 0
            case MaxPoolLayer():
                sides = [math.ceil(side / layer.stride) for side in sides]
            case ReorgLayer(stride=stride):
                fits = channels % stride**2 == sides[0] % stride == sides[1] % stride == 0
                channels, sides = channels * stride**2, [side // stride for side in sides]
            case RouteLayer():
                sources = [shapes[source] for source in layer.layers]
                fits = len({source[1:] for source in sources}) == 1
                channels, sides = sum(source[0] for source in sources), list(sources[0][1:])
        if not fits or min(sides) < 1:
            raise UsageError(
                f"Layer {index} ({layer.type}) does not fit what comes before it at an input of "
                f"{size[0]}x{size[1]}. Check the layers, and use sides that are multiples of 32."
            )
        shapes.append((channels, *sides))
    return sides[0], sides[1]
