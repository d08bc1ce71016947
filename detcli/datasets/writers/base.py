"""The base of all dataset writers. They take an image at a time, so memory stays flat."""

import logging
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol, TextIO

import numpy as np

from detcli.config.data import MAX_PIXELS
from detcli.datasets.dataset import ANY_CLASS, IGNORED_REGION
from detcli.io.paths import UniqueNames
from detcli.io.text import read_bytes
from detcli.media.images import HEIC_SUFFIXES, Pixels, encode_image, read_image
from detcli.structures.masks import Mask

log = logging.getLogger(__name__)

Size = tuple[int, int]  # height, width
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


class Destination(Protocol):
    """What a writer needs of `detcli.outputs.folder.OutputFolder`. Names are relative to `path`."""

    @property
    def path(self) -> Path: ...

    def write(self, name: str | Path, content: str | bytes) -> None: ...

    def open_text(self, name: str | Path) -> TextIO: ...


class Annotation(NamedTuple):
    """One object, as a writer takes it. `box` is x1, y1, x2, y2."""

    label: int
    box: list[float]
    mask: Mask | None = None
    crowd: bool = False
    difficult: bool = False
    area: float | None = None
    outlined_by: str | None = None  # the model that drew its mask


class DatasetWriter(ABC):
    """Writes a dataset into `subfolder` of an output.

    `losses` counts the objects for each thing that the format cannot hold.
    """

    # The files that it may write, as `detcli.outputs.overwrite_guard.claim_folder` takes them.
    FILES: ClassVar[tuple[str, ...]]
    IMAGE_FOLDER = "{split}"
    # XML cannot hold a control character, and a list with a name on each line no line break.
    ESCAPES_NAMES = False

    def __init__(self, output: Destination, classes: Sequence[str], subfolder: str = "") -> None:
        self.output, self.folder, self.classes = output, Path(subfolder), classes
        self.written_classes = [escape_controls(n) if self.ESCAPES_NAMES else n for n in classes]
        for name, written in zip(classes, self.written_classes, strict=True):
            if name != written:
                log.warning("This format cannot hold a control character; writing %s.", written)
        self.losses = Counter[str]()
        self._names = UniqueNames()

    def add(
        self,
        split: str,
        source: Path,
        size: Size,
        objects: list[Annotation],
        pixels: Pixels | None = None,
    ) -> None:
        """Copy the image at `source` or, where a copy would not do, save its `pixels`."""
        if pixels is None and source.suffix.lower() in HEIC_SUFFIXES:  # Few tools open those.
            pixels = read_image(source, max(size[0] * size[1], MAX_PIXELS))
        if pixels is None:
            owner, suffix, content = source, source.suffix, read_bytes(source)
        else:
            owner, suffix, content = None, ".png", encode_image(pixels, ".png")
        stem = self._names.take(Path(source.stem), owner).name
        image = self.folder / self.IMAGE_FOLDER.format(split=split) / (stem + suffix)
        self.output.write(image, content)
        self.write_labels(split, image, size, objects)

    def write_lines(self, name: str, lines: Iterable[str]) -> None:
        self.output.write(self.folder / name, "".join(f"{line}\n" for line in lines))

    def name_of(self, label: int) -> str:
        return IGNORED_REGION if label == ANY_CLASS else self.written_classes[label]

    def note_lost_details(self, entry: Annotation) -> None:
        """Count what is lost in a format that has no `difficult`, and no box beside a mask."""
        self.losses["the flag `difficult`"] += entry.difficult
        differs = entry.mask is not None and np.abs(entry.mask.box() - entry.box).max() > 1
        self.losses["a box that differs from its mask's; the mask's is used"] += bool(differs)

    @abstractmethod
    def write_labels(
        self, split: str, image: Path, size: Size, objects: list[Annotation]
    ) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Write the files that describe the whole."""


def escape_controls(text: str) -> str:
    """Spell out each control character, as in `\\x01`."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def rounded(value: float) -> float:
    """Round to six decimals, which keeps any coordinate that a person or a tool has written."""
    rounded = round(float(value), 6)
    return int(rounded) if rounded.is_integer() else rounded
