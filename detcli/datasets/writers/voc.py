"""Writing Pascal VOC."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from detcli.datasets.dataset import ANY_CLASS
from detcli.datasets.writers.base import (
    Annotation,
    DatasetWriter,
    Destination,
    Size,
    escape_controls,
    rounded,
)


class VocWriter(DatasetWriter):
    """Writes JPEGImages/, Annotations/ and ImageSets/Main/."""

    FILES = ("JPEGImages/", "Annotations/*.xml", "ImageSets/Main/*.txt", "labelmap.txt")
    IMAGE_FOLDER = "JPEGImages"
    ESCAPES_NAMES = True

    def __init__(self, output: Destination, classes: Sequence[str], subfolder: str = "") -> None:
        super().__init__(output, classes, subfolder)
        self._stems: dict[str, list[str]] = defaultdict(list)

    def write_labels(self, split: str, image: Path, size: Size, objects: list[Annotation]) -> None:
        root = Element("annotation")
        _add_tags(root, filename=image.name)
        _add_tags(SubElement(root, "size"), width=size[1], height=size[0], depth=3)
        for entry in objects:
            if entry.crowd and entry.label != ANY_CLASS:
                self.losses["crowds; they are left out"] += 1
                continue
            self.losses["masks; the boxes are kept"] += entry.mask is not None
            element = SubElement(root, "object")
            x1, y1, x2, y2 = map(rounded, entry.box)
            _add_tags(element, name=self.name_of(entry.label), difficult=int(entry.difficult))
            _add_tags(SubElement(element, "bndbox"), xmin=x1, ymin=y1, xmax=x2, ymax=y2)
        indent(root)
        self.write_lines(f"Annotations/{image.stem}.xml", [tostring(root, "unicode")])
        self._stems[split].append(image.stem)

    def close(self) -> None:
        for split, stems in self._stems.items():
            self.write_lines(f"ImageSets/Main/{split}.txt", stems)
        self.write_lines("labelmap.txt", [f"{name}:::" for name in self.written_classes])


def _add_tags(parent: Element, **texts: object) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = escape_controls(str(text))
