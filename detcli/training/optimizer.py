"""Which parameters learn, and how fast."""

import logging
from collections.abc import Iterable
from fnmatch import fnmatchcase

import torch
from torch import nn

from detcli.config.train import TrainConfig
from detcli.errors import UsageError

log = logging.getLogger(__name__)


def freeze(model: nn.Module, patterns: Iterable[str]) -> None:
    """Fix the layers whose names match, their batch-norm statistics included."""
    model.train()
    for pattern in patterns:
        layers = [layer for name, layer in model.named_modules() if fnmatchcase(name, pattern)]
        if not layers:
            parts = ", ".join(name for name, _ in model.named_children())
            log.warning("train.freeze: no layer matches %r. The model has %s.", pattern, parts)
        for layer in layers:
            layer.eval().requires_grad_(False)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise UsageError("train.freeze leaves nothing to train. Freeze fewer layers.")


def build_optimizer(model: nn.Module, config: TrainConfig) -> torch.optim.Optimizer:
    """Each group has a `peak` rate. Biases and batch norm's scales are not decayed."""
    groups: dict[tuple[float, float], list[tuple[str, nn.Parameter]]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            share = config.backbone_rate if name.startswith("backbone.") else 1.0
            decay = config.weight_decay if parameter.dim() > 1 else 0.0
            groups.setdefault((config.learning_rate * share, decay), []).append((name, parameter))
    settings = [
        {"params": members, "peak": peak, "weight_decay": decay}
        for (peak, decay), members in groups.items()
    ]
    if config.optimizer == "sgd":
        return torch.optim.SGD(settings, momentum=config.momentum, foreach=True)
    return torch.optim.AdamW(settings, betas=(config.momentum, 0.999), fused=True)
