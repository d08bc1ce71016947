"""Writing Pascal VOC."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from detcli.datasets.writers.base import Annotation, DatasetWriter, Destination, Size, rounded
from detcli.datasets.writers.xml_text import add_tags, to_text


class VocWriter(DatasetWriter):
    """Writes JPEGImages/, Annotations/ and ImageSets/Main/."""

    FILES = ("JPEGImages/", "Annotations/*.xml", "ImageSets/Main/*.txt", "labelmap.txt")
    ESCAPES_NAMES = True

    def __init__(self, output: Destination, classes: Sequence[str], subfolder: str = "") -> None:
        super().__init__(output, classes, subfolder)
        self._stems: dict[str, list[str]] = defaultdict(list)

    def image_folder(self, split: str) -> str:
        return "JPEGImages"

    def write_labels(self, split: str, image: Path, size: Size, objects: list[Annotation]) -> None:
        root = Element("annotation")
        add_tags(root, filename=image.name)
        add_tags(SubElement(root, "size"), width=size[1], height=size[0], depth=3)
        for entry in objects:
            self.losses["masks; the boxes are kept"] += entry.mask is not None
            element = SubElement(root, "object")
            # Other readers of VOC know no ignored region, but they ignore what is difficult.
            is_difficult = entry.difficult or entry.crowd
            add_tags(element, name=self.name_or_ignored(entry), difficult=int(is_difficult))
            x1, y1, x2, y2 = map(rounded, entry.box)
            add_tags(SubElement(element, "bndbox"), xmin=x1, ymin=y1, xmax=x2, ymax=y2)
        self.write_lines(f"Annotations/{image.stem}.xml", [to_text(root)])
        self._stems[split].append(image.stem)

    def close(self) -> None:
        for split, stems in self._stems.items():
            self.write_lines(f"ImageSets/Main/{split}.txt", stems)
        self.write_lines("labelmap.txt", [f"{name}:::" for name in self.label_names])

    def how_to_open(self) -> str:
        if not self.are_drafts:
            return ""
        return (
            f"To correct the drafts in CVAT, zip what is in {self.path}. In a new project, click "
            "Actions > Import dataset, and choose PASCAL VOC 1.1 and that zip.\n"
            + self.advice_to_convert("Label Studio", "label-studio")
        )
