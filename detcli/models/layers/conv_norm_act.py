"""The block that all the networks are made of."""

from collections.abc import Callable

from torch import Tensor, nn

from detcli.config.model import Activation

ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "linear": nn.Identity,
    "relu": lambda: nn.ReLU(inplace=True),
    "leaky": lambda: nn.LeakyReLU(0.1, inplace=True),  # Darknet's slope.
    "logistic": nn.Sigmoid,
    "tanh": nn.Tanh,
}


class ConvNormAct(nn.Module):
    """A convolution, batch norm or else a bias, and an activation.

    `optimize.py` replaces these with faster modules that give the same results.
    """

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
        self.conv = nn.Conv2d(
            inputs, outputs, size, stride, padding, groups=groups, bias=not batch_norm
        )
        self.norm = nn.BatchNorm2d(outputs, eps) if batch_norm else None
        self.activation = ACTIVATIONS[activation]()
        if not batch_norm:
            # Nothing will rescale the outputs, so they must start at the inputs' scale.
            gain = "linear" if activation == "linear" else "relu"
            nn.init.kaiming_uniform_(self.conv.weight, nonlinearity=gain)  # type: ignore[arg-type]
            nn.init.zeros_(self.conv.get_parameter("bias"))

    def forward(self, features: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """A residual block's `shortcut` is added before the activation."""
        features = self.conv(features)
        if self.norm is not None:
            features = self.norm(features)
        return self.activation(features if shortcut is None else features + shortcut)
