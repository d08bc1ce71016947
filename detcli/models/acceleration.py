"""Faster forms of a built model. They are applied from here, and the definitions stay plain."""

import torch
from torch import Tensor, nn

from detcli.models.conv_unit import ConvUnit, convolve
from detcli.models.interface import Model
from detcli.ops import winograd
from detcli.ops.backend import Kernels

# With fewer tiles than these, moving the fourfold weights costs more than the arithmetic saved.
_LEAST_TILES_IN_TRAINING, _LEAST_TILES_IN_INFERENCE = 32, 12


def for_training(model: Model, device: torch.device) -> Model:
    model.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    for unit in _units_for_winograd(model, device):
        unit.convolve = _trainable_winograd
    return model


def for_inference(model: Model, device: torch.device) -> Model:
    """Change `model` in place. It can no longer be trained or saved."""
    for_training(fold_batch_norm(model), device)
    for unit in _units_for_winograd(model, device):
        unit.convolve = _FixedWinograd()
    return model


def fold_batch_norm(model: Model) -> Model:
    model.eval().requires_grad_(False)
    for unit in model.modules():
        if isinstance(unit, ConvUnit) and unit.norm is not None:
            weight, bias = unit.folded()
            assert bias is not None
            unit.conv.weight = nn.Parameter(weight, requires_grad=False)
            unit.conv.bias = nn.Parameter(bias, requires_grad=False)
            unit.norm = None
    return model


def _units_for_winograd(model: Model, device: torch.device) -> list[ConvUnit]:
    def suits(conv: nn.Conv2d) -> bool:
        shape = (conv.kernel_size, conv.stride, conv.padding, conv.groups)
        spare = (
            conv.in_channels % winograd.CHANNEL_MULTIPLE
            + conv.out_channels % winograd.CHANNEL_MULTIPLE
        )
        return (
            shape == ((3, 3), (1, 1), (1, 1), 1)
            and not spare
            and conv.weight.dtype == torch.float32
        )

    units = [unit for unit in model.modules() if isinstance(unit, ConvUnit)]
    return [unit for unit in units if suits(unit.conv)] if device.type == "cpu" else []


def _winograd_kernels(features: Tensor, least_tiles: int) -> Kernels | None:
    """None where the direct convolution is the one to use."""
    if winograd.tile_count(features) < least_tiles or torch.is_autocast_enabled("cpu"):
        return None
    return winograd.available()


def _trainable_winograd(
    conv: nn.Conv2d, features: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    if not (kernels := _winograd_kernels(features, _LEAST_TILES_IN_TRAINING)):
        return convolve(conv, features, weight, bias)
    return winograd.Convolution.apply(kernels, features, weight, bias)


class _FixedWinograd:
    """Transforms its weight once, when it is first needed."""

    transformed: Tensor | None = None

    def __call__(
        self, conv: nn.Conv2d, features: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        if not (kernels := _winograd_kernels(features, _LEAST_TILES_IN_INFERENCE)):
            return convolve(conv, features, weight, bias)
        if self.transformed is None:
            self.transformed = winograd.transform(kernels, weight)
        return winograd.convolve(kernels, features, self.transformed, len(weight), bias)
