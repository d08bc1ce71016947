"""What the pipeline knows of the program that runs the network."""

from collections.abc import Sequence
from typing import Protocol

from detcli.config.predict import PredictConfig
from detcli.structures.instances import Objects
from detcli.transforms.preprocess import NetworkInput


class Backend(Protocol):
    """PyTorch or ONNX Runtime, with a model loaded."""

    # How many threads it takes to decode and resize images as fast as this backend uses them.
    feeding_threads: int
    # How many images may wait before it and after it. It is 0 where it keeps every core busy.
    queue_depth: int

    def batch_size(self, canvas: tuple[int, int], options: PredictConfig) -> int:
        """How many images of this canvas to give `detect` at once."""

    def detect(self, batch: Sequence[NetworkInput], options: PredictConfig) -> list[Objects]:
        """Each image's detections, in its canvas's pixels. All the images have one canvas."""
