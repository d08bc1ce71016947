"""What a job knows of the files that it writes."""

from abc import ABC, abstractmethod

from detcli.results.frame import Frame
from detcli.structures.instances import Objects


class Sink(ABC):
    """One kind of file that `predict` writes. It is given each frame in turn, and then closed."""

    @abstractmethod
    def add(self, frame: Frame, found: Objects) -> None:
        """Write a frame's detections, whose `classes` are set."""

    def close(self) -> None:  # noqa: B027 - Not every sink holds something open.
        """Finish the files."""
