"""What the `auto` rules know of the machine."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import torch


class Hardware(NamedTuple):
    """What a run trains on. The default is one process on a CPU."""

    gpu_gigabytes: float | None = None  # the memory of one CUDA GPU
    processes: int = 1

    @staticmethod
    def of(device: "torch.device", processes: int = 1) -> "Hardware":
        import torch  # `detcli data` uses the default, and starts without PyTorch.

        if device.type != "cuda":
            return Hardware(None, processes)
        return Hardware(torch.cuda.get_device_properties(device).total_memory / 1e9, processes)
