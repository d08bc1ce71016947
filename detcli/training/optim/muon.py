"""Muon (Jordan et al., 2024): momentum whose matrices are made orthogonal before each step.

A gradient's few largest directions swamp the rest. With all of one length, a layer that starts
from nothing learns in fewer steps.
"""

from typing import Any

import torch
from torch import Tensor

# Five rounds of x -> a x + b x^3 + c x^5 bring every singular value above 0.002 to about 1.
_ROUNDS, _A, _B, _C = 5, 3.4445, -4.7750, 2.0315
# Each weight moves by about this share of the learning rate, so that one rate serves both kinds of
# step. AdamW's own share is near 0.2; the presets learn fastest with twice that.
_UPDATE_RMS = 0.4


class Muon(torch.optim.AdamW):
    """Groups marked `hidden` take Muon's step, and the others AdamW's."""

    def __init__(self, groups: list[dict[str, Any]], **options: Any) -> None:
        super().__init__(groups, **options)
        # The gradient scaler must skip an overflowed step itself: only AdamW's half would.
        self._step_supports_amp_scaling = False

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"] if group["hidden"] else ():
                self._orthogonal_step(weight, group)
                weight.grad = None  # AdamW passes over it.
        super().step()

    def _orthogonal_step(self, weight: Tensor, group: dict[str, Any]) -> None:
        assert weight.grad is not None
        state, beta = self.state[weight], group["betas"][0]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        ahead = weight.grad.lerp_(state["momentum"].lerp_(weight.grad, 1 - beta), beta)
        # With channels last, as the weights lie, this is a view.
        by_output = ahead.movedim(1, -1)
        update = orthogonalised(by_output.flatten(1))
        rate = group["lr"] * _UPDATE_RMS * max(update.shape) ** 0.5
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.movedim(1, -1).sub_(update.reshape(by_output.shape), alpha=rate)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values near 1, by Newton-Schulz rounds on its Gram matrix."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    gram = matrix @ matrix.T
    squared_norm = gram.trace() + 1e-20
    gram /= squared_norm
    scaling = factor = _round(gram)
    for _ in range(_ROUNDS - 1):
        gram = factor @ gram @ factor
        factor = _round(gram)
        scaling = factor @ scaling
    return (scaling * squared_norm.rsqrt()) @ matrix


def _round(gram: Tensor) -> Tensor:
    """What one round multiplies X by, from X X^T."""
    factor = torch.addmm(gram, gram, gram, beta=_B, alpha=_C)
    factor.diagonal().add_(_A)
    return factor
