"""The `auto` settings that follow the machine: `train.precision` and `train.workers`.

They stay `auto` in the run's config, so that a run can resume on another machine.
"""

import os

import torch

from detcli.config.section import is_auto
from detcli.config.train import TrainConfig

# The usual number of loader workers for one GPU in other trainers. It has not been measured here.
_MOST_WORKERS = 8


def for_device(config: TrainConfig, device: torch.device) -> TrainConfig:
    """`config` with its precision and its number of workers worked out."""
    return config.replace(
        precision=_precision(device) if is_auto(config.precision) else config.precision,
        workers=_workers(device) if is_auto(config.workers) else config.workers,
    )


def _precision(device: torch.device) -> str:
    if device.type != "cuda":
        return "float32"
    return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"


def _workers(device: torch.device) -> int:
    if device.type == "cpu":  # There the cores are better spent on the model.
        return 0
    processes_on_this_machine = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(_MOST_WORKERS, (os.cpu_count() or 1) // processes_on_this_machine)
