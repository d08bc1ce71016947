"""Faster forms of a built model. They are applied from here, and the definitions stay plain."""

import torch
from torch import nn

from detcli.models.conv_unit import ConvUnit
from detcli.models.interface import Model


def for_training(model: Model, device: torch.device) -> Model:
    return model.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def for_inference(model: Model, device: torch.device) -> Model:
    """Change `model` in place. It can no longer be trained or saved."""
    return for_training(fold_batch_norm(model), device)


def fold_batch_norm(model: Model) -> Model:
    model.eval().requires_grad_(False)
    for unit in model.modules():
        if isinstance(unit, ConvUnit) and unit.norm is not None:
            weight, bias = unit.folded()
            unit.conv.weight = nn.Parameter(weight, requires_grad=False)
            unit.conv.bias = nn.Parameter(bias, requires_grad=False)
            unit.norm = None
    return model
