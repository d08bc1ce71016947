"""Training in several processes. In a single one, each operation here does nothing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from detcli.errors import DetcliError
from detcli.models.devices import choose_device

Value = TypeVar("Value")

# The others wait while the main process checks a large dataset or downloads weights.
_TIMEOUT = timedelta(hours=2)


@dataclass(frozen=True)
class World:
    """The processes of a run, as one of them sees it. All must make the same calls in order."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main(self) -> bool:
        """The main process, of rank 0, writes the files and keeps the clock."""
        return self.rank == 0

    def all_reduce(self, values: Tensor) -> Tensor:
        """The sum over the processes, in place."""
        if self.world_size > 1:
            dist.all_reduce(values)
        return values

    def any(self, flag: bool) -> bool:
        """Whether the flag is set in some process. It goes by the CPU, so no GPU is waited for."""
        return flag if self.world_size == 1 else bool(self.all_reduce(torch.tensor(int(flag))))

    def all_gather(self, value: Value) -> list[Value]:
        """Each process's value, by rank."""
        values: list[Any] = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value)
        return values

    def run_on_main(self, work: Callable[[], Value]) -> Value:
        """Run `work` in the main process. All get its result, or its error."""
        if self.world_size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome = [work()]
            except DetcliError as error:
                outcome = [error]
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], DetcliError):
            raise outcome[0]
        return outcome[0]

    def broadcast_buffers(self, model: nn.Module) -> None:
        """Give all the main process's batch-norm statistics. Each has followed its own images."""
        if self.world_size > 1:
            for buffer in model.buffers():
                dist.broadcast(buffer, 0)


@contextmanager
def process_group(device_name: str) -> Iterator[World]:
    """Join the processes that `torchrun` started, if it started this one."""
    device = choose_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World(device)
        return
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
        torch.cuda.set_device(device)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=_TIMEOUT)
    try:
        yield World(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
