"""From the word after `--device` to a device that exists."""

import re

import torch

from detcli.errors import UsageError


def choose_device(name: str) -> torch.device:
    """`auto` is CUDA if there is a GPU, and else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9]\d?))?", name):
        raise UsageError(f"There is no device {name!r}. Choose auto, cpu, cuda, cuda:N or mps.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise UsageError(
            f"--device {name}: PyTorch sees {count} CUDA GPUs. Use --device cpu, or see "
            "`detcli doctor`."
        )
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise UsageError("--device mps: PyTorch sees no Apple GPU. Use --device cpu.")
    return device
