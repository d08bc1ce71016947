"""PyTorch's switches for speed on a GPU. They hold for the process, so each is set for a block."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import Lock

import torch

# Threads that predict take turns, for the switches' sake and since each would use every core.
ONE_NETWORK_AT_A_TIME = Lock()


def cudnn_benchmark(enabled: bool, device: torch.device) -> AbstractContextManager[None]:
    """Have cuDNN time its algorithms for each new shape. That pays only where shapes repeat."""
    return _setting(torch.backends.cudnn, "benchmark", enabled, device)


@contextmanager
def tensor_float_32(enabled: bool, device: torch.device) -> Iterator[None]:
    """Let float32 matrix products and convolutions use the tensor cores, or forbid it.

    That keeps 10 bits of each factor, so nothing that multiplies coordinates may be such a product.
    """
    precision = "tf32" if enabled else "ieee"
    with (
        _setting(torch.backends.cuda.matmul, "fp32_precision", precision, device),
        _setting(torch.backends.cudnn.conv, "fp32_precision", precision, device),  # type: ignore[attr-defined]
    ):
        yield


@contextmanager
def _setting(owner: object, name: str, value: object, device: torch.device) -> Iterator[None]:
    if device.type != "cuda":
        yield
        return
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
