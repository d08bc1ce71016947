"""Train, evaluate and run object detectors.

The names below and `detcli.ops` are public. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detcli.errors import DetcliError
    from detcli.evaluation.evaluate import evaluate
    from detcli.inference.detector import Detector, load
    from detcli.structures.instances import Instances
    from detcli.training.launch import train

__all__ = ["DetcliError", "Detector", "Instances", "evaluate", "load", "train"]

# Loaded on first use: `detcli --help` must not wait for PyTorch.
_HOMES = {
    "DetcliError": "errors",
    "Detector": "inference.detector",
    "Instances": "structures.instances",
    "evaluate": "evaluation.evaluate",
    "load": "inference.detector",
    "train": "training.launch",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("detcli.ops")
    if name not in _HOMES:
        raise AttributeError(f"module 'detcli' has no attribute {name!r}")
    return getattr(import_module(f"detcli.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "ops"]
