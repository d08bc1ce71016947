"""One step of training: forward, backward, and the optimiser's step."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from detcli.config.train import TrainConfig
from detcli.models.cuda_settings import cudnn_benchmark, tensor_float_32
from detcli.models.interface import Model
from detcli.models.layers.optimize import optimize
from detcli.training.data.micro_batch import MicroBatch
from detcli.training.distributed import World
from detcli.training.optim.ema import ModelEMA
from detcli.training.optim.optimizer import build_optimizer, freeze


class NotFiniteError(ArithmeticError):
    """The loss or its gradient is NaN or infinite. The weights have not been changed."""


class Learner:
    """A model with all that changes it: the optimiser, the gradient scaler and the weights' EMA.

    The `Trainer` calls `train_step` once for each batch.
    """

    def __init__(self, model: Model, config: TrainConfig, world: World) -> None:
        self._config, self._world = config, world
        freeze(model.to(world.device), config.freeze)
        self.model = optimize(model)
        self._ddp = None
        if world.world_size > 1:
            has_unused = not model.reaches_every_parameter
            self._ddp = DistributedDataParallel(model, find_unused_parameters=has_unused)
        self.ema = ModelEMA(model, config.ema)
        self.optimizer = build_optimizer(model, config)
        self._dtype: torch.dtype = getattr(torch, config.precision)
        self.scaler = torch.GradScaler(world.device.type, enabled=self._dtype == torch.float16)

    @property
    def models(self) -> dict[str, nn.Module]:
        """The weights that a checkpoint holds, under their names there."""
        average = {"average": self.ema.model} if self._config.ema else {}
        return {"trained": self.model, **average}

    def train_step(
        self, micro_batches: Sequence[MicroBatch], lr_factor: float, step: int
    ) -> dict[str, float]:
        """Learn from this process's share of a batch, and give the whole batch's mean losses.

        `lr_factor` is the learning rate as a share of its peak.
        """
        device, own_losses = self._world.device, dict[str, Tensor]()
        self.optimizer.zero_grad()
        for micro_batch in micro_batches:
            share = len(micro_batch) / self._config.batch_size
            with (
                self._gradient_sync(enabled=micro_batch is micro_batches[-1]),
                cudnn_benchmark(self.model.has_fixed_shapes, device),
                tensor_float_32(True, device),
            ):
                with torch.autocast(device.type, self._dtype, enabled=self._dtype != torch.float32):
                    losses = (self._ddp or self.model)(*micro_batch.to(device))
                # DistributedDataParallel takes the mean over processes, where the sum is wanted.
                loss = torch.stack(list(losses.values())).sum() * share * self._world.world_size
                self.scaler.scale(loss).backward()
            for name, value in losses.items():
                own_losses[name] = own_losses.get(name, 0) + share * value.detach()

        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(
            self.model.parameters(),
            self._config.clip_norm or torch.inf,
            foreach=device.type != "mps",
        )
        mean_losses = self._checked_losses(own_losses, norm)

        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * lr_factor
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.ema.update(step)
        return mean_losses

    def _gradient_sync(self, enabled: bool) -> AbstractContextManager[None]:
        """Accumulated gradients need to be sent to the other processes only after the last pass."""
        return self._ddp.no_sync() if self._ddp and not enabled else nullcontext()

    def _checked_losses(self, own_losses: dict[str, Tensor], norm: Tensor) -> dict[str, float]:
        """The losses summed over the processes, in one message and one wait for the device."""
        if self.scaler.is_enabled():  # It skips the steps whose float16 gradient overflows.
            norm = torch.zeros_like(norm)
        *losses, norms = self._world.all_reduce(torch.stack([*own_losses.values(), norm])).tolist()
        if not math.isfinite(sum(losses) + norms):
            raise NotFiniteError
        return dict(zip(own_losses, losses, strict=True))
