"""An exponential moving average (EMA) of the weights, which scores better than any one step's."""

import copy

import torch
from torch import Tensor

from detcli.models.interface import Model


class ModelEMA:
    """`model` is the one to validate and save. With a decay of 0 it is the trained one itself."""

    def __init__(self, trained: Model, decay: float) -> None:
        self.model = copy.deepcopy(trained) if decay else trained
        self._decay = decay
        self._averages, self._sources = _changing(self.model), _changing(trained)

    @torch.no_grad()
    def update(self, step: int) -> None:
        if self._decay:
            # Early on the average is short, or it would hold on to the random start.
            decay = min(self._decay, step / (step + 10))
            torch._foreach_lerp_(self._averages, self._sources, 1 - decay)


def _changing(model: Model) -> list[Tensor]:
    """The parameters and batch-norm statistics that are not frozen."""
    statistics = [
        buffer
        for layer in model.modules()
        for name, buffer in layer.named_buffers(recurse=False)
        if layer.training and name.startswith("running_")
    ]
    return [
        *(parameter for parameter in model.parameters() if parameter.requires_grad),
        *statistics,
    ]
