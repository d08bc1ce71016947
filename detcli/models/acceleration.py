"""Faster forms of a built model. They are applied from here, and the definitions stay plain."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detcli.models.conv_unit import LEAKY_SLOPE, ConvUnit
from detcli.models.interface import Model
from detcli.ops import backend, convolution
from detcli.ops.backend import Kernels

_SLOPES = {"linear": 1.0, "relu": 0.0, "leaky": LEAKY_SLOPE}


def for_training(model: Model, device: torch.device) -> Model:
    model.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    kernels = backend.kernels_for(device.type)
    for unit in model.modules():
        # With another class, a unit's weights and their names stay as they are.
        if type(unit) is ConvUnit and device.type == "cpu":
            if _is_narrow_shortcut(unit.conv):
                unit.__class__ = _SubsamplingUnit
            elif kernels and "avx" in kernels.name and _gains(unit):
                unit.__class__ = _FastUnit
    return model


def for_inference(model: Model, device: torch.device) -> Model:
    """Change `model` in place. It can no longer be trained or saved."""
    for unit in for_training(fold_batch_norm(model), device).modules():
        if isinstance(unit, _FastUnit):
            unit.pack_for_good()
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


def _gains(unit: ConvUnit) -> bool:
    conv = unit.conv
    if conv.groups > 1 or conv.out_channels % convolution.PANEL or unit.activation not in _SLOPES:
        return False
    # With AVX-512, PyTorch's direct sum is faster than ours, and only less arithmetic can win.
    is_avx2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
    return conv.weight.dtype == torch.float32 and (is_avx2 or _suits_winograd(conv))


def _suits_winograd(conv: nn.Conv2d) -> bool:
    shape = (conv.kernel_size, conv.stride, conv.padding, conv.in_channels % convolution.PANEL)
    return shape == ((3, 3), (1, 1), (1, 1), 0)


def _is_narrow_shortcut(conv: nn.Conv2d) -> bool:
    is_shortcut = (conv.kernel_size, conv.padding) == ((1, 1), (0, 0)) and conv.stride != (1, 1)
    return is_shortcut and conv.in_channels // conv.groups < 16


class _SubsamplingUnit(ConvUnit):
    """In channels-last, PyTorch 2.14's backward pass of a strided 1x1 convolution corrupts the heap
    when there are fewer channels than a vector has lanes."""

    def convolve(self, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        down, across = self.conv.stride
        return F.conv2d(features[..., ::down, ::across], weight, bias, groups=self.conv.groups)


def _kernels() -> Kernels:
    kernels = backend.fastest_for("cpu")
    assert kernels
    return kernels


class _FastUnit(ConvUnit):
    """One pass where no gradient is wanted, and Winograd's 3x3 convolution with or without."""

    _packed: convolution.Layer | None = None

    def pack_for_good(self) -> None:
        self._packed = self._pack()
        del self.conv.weight

    def forward(self, features: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if not self._packed and not self._is_fixed(features, shortcut):
            return super().forward(features, shortcut)
        conv, layer = self.conv, self._packed or self._pack()
        if _suits_winograd(conv):
            return convolution.winograd(_kernels(), features, layer, shortcut)
        stride, padding = conv.stride[0], int(conv.padding[0])
        return convolution.direct(_kernels(), features, layer, stride, padding, shortcut)

    def convolve(self, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not _suits_winograd(self.conv) or torch.is_autocast_enabled("cpu"):
            return super().convolve(features, weight, bias)
        return convolution.TrainableWinograd.apply(_kernels(), features, weight, bias)

    def _is_fixed(self, *inputs: Tensor | None) -> bool:
        learns = any(t is not None and t.requires_grad for t in (*inputs, *self.parameters()))
        return not learns and not (self.norm and self.norm.training)

    def _pack(self) -> convolution.Layer:
        weight, bias = self.folded()
        return convolution.Layer(
            convolution.pack(_kernels(), weight), bias, _SLOPES[self.activation]
        )
