"""Reads the feature maps by which a photo is judged familiar, as the network runs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from torch import Tensor, nn

Reading = TypeVar("Reading")


@contextmanager
def watching_features(
    layers: Iterable[nn.Module], read: Callable[[Tensor], Reading]
) -> Iterator[list[Reading]]:
    """Gives a list, to which each of the layers adds `read` of its output (N, C, H, W)."""
    readings: list[Reading] = []

    def note(_layer: nn.Module, _inputs: object, output: Tensor) -> None:
        readings.append(read(output))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(note))
        yield readings
