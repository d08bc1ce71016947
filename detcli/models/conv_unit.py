"""The block that all the networks are made of."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detcli.config.yolov2 import Activation

LEAKY_SLOPE = 0.1
ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "linear": nn.Identity(),
    "relu": torch.relu_,
    "leaky": partial(F.leaky_relu_, negative_slope=LEAKY_SLOPE),
    "logistic": torch.sigmoid_,
    "tanh": torch.tanh_,
}


class ConvUnit(nn.Module):
    """A convolution, batch norm or else a bias, and an activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int = 3,
        stride: int = 1,
        *,
        padding: int | None = None,
        groups: int = 1,
        batch_norm: bool = True,
        eps: float = 1e-5,
        activation: Activation = "relu",
    ) -> None:
        super().__init__()
        padding = size // 2 if padding is None else padding
        self.conv = nn.Conv2d(inputs, outputs, size, stride, padding, 1, groups, not batch_norm)
        self.norm = nn.BatchNorm2d(outputs, eps) if batch_norm else None
        self.activation = activation
        if not batch_norm:
            # Nothing will rescale the outputs, so they must start at the inputs' scale.
            gain = "linear" if activation == "linear" else "relu"
            nn.init.kaiming_uniform_(self.conv.weight, nonlinearity=gain)  # type: ignore[arg-type]
            nn.init.zeros_(self.conv.get_parameter("bias"))

    def forward(self, features: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """A `shortcut` is added before the activation."""
        if self.norm is not None and self.norm.training:
            features = self.norm(self.convolve(features, self.conv.weight, None))
        else:
            features = self.convolve(features, *self.folded())
        return ACTIVATIONS[self.activation](
            features if shortcut is None else features.add_(shortcut)
        )

    def convolve(self, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        conv = self.conv
        return F.conv2d(features, weight, bias, conv.stride, conv.padding, 1, conv.groups)

    def folded(self) -> tuple[Tensor, Tensor | None]:
        """The weight and bias with fixed batch norm inside them, which saves a pass over the
        features, forward and backward."""
        norm = self.norm
        if norm is None:
            return self.conv.weight, self.conv.bias
        scale = norm.weight * torch.rsqrt(norm.get_buffer("running_var") + norm.eps)
        bias = norm.bias - norm.get_buffer("running_mean") * scale
        return self.conv.weight * scale[:, None, None, None], bias
