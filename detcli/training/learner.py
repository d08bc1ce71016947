"""A model with its optimiser: the two halves of a step."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from detcli.config.train import TrainConfig
from detcli.models.acceleration import for_training
from detcli.models.interface import Model
from detcli.training.averaging import Average
from detcli.training.loading import Part
from detcli.training.optimizer import build_optimizer, freeze
from detcli.training.processes import Processes


class Learner:
    def __init__(self, model: Model, config: TrainConfig, processes: Processes) -> None:
        self._config, self._processes = config, processes
        self.model = for_training(model, processes.device)
        freeze(model, config.freeze)
        self._shared = DistributedDataParallel(model) if processes.count > 1 else None
        self.average = Average(model, config.ema)
        self.optimizer = build_optimizer(model, config)
        self._dtype = _precision(config, processes.device)
        self.scaler = torch.GradScaler(processes.device.type, enabled=self._dtype == torch.float16)

    @property
    def models(self) -> dict[str, nn.Module]:
        """The weights that a checkpoint holds."""
        average = {"average": self.average.model} if self._config.ema else {}
        return {"trained": self.model, **average}

    def backward(self, parts: list[Part]) -> tuple[dict[str, Tensor], Tensor]:
        """Compute the clipped gradient of the whole batch.

        Gives this process's share of each loss, and the gradient's norm before clipping.
        """
        device, shares = self._processes.device, dict[str, Tensor]()
        self.optimizer.zero_grad()
        for part in parts:
            weight = len(part.pixels) / self._config.batch_size
            is_last = part is parts[-1]
            with self._shared.no_sync() if self._shared and not is_last else nullcontext():
                with torch.autocast(device.type, self._dtype, enabled=self._dtype is not None):
                    losses = (self._shared or self.model)(*part.to(device))
                # DistributedDataParallel takes the mean over processes, where the sum is wanted.
                total = torch.stack(list(losses.values())).sum() * weight * self._processes.count
                self.scaler.scale(total).backward()
            shares = {k: shares.get(k, 0) + weight * loss.detach() for k, loss in losses.items()}
        self.scaler.unscale_(self.optimizer)
        limit = self._config.clip_norm or torch.inf
        norm = nn.utils.clip_grad_norm_(
            self.model.parameters(), limit, foreach=device.type != "mps"
        )
        return shares, norm

    def update(self, rate_factor: float, step: int) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * rate_factor
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.average.update(step)


def _precision(config: TrainConfig, device: torch.device) -> torch.dtype | None:
    """The type to autocast to, if any."""
    if config.precision != "auto":
        return None if config.precision == "float32" else getattr(torch, config.precision)
    if device.type != "cuda":
        return None
    return (
        torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    )
