"""The table of dataset formats."""

from detcli.datasets.formats.coco import CocoWriter
from detcli.datasets.formats.labelme import LabelMeWriter
from detcli.datasets.formats.voc import VocWriter
from detcli.datasets.formats.writer import DatasetWriter
from detcli.datasets.formats.yolo import YoloWriter

WRITERS: dict[str, type[DatasetWriter]] = {
    "coco": CocoWriter,
    "yolo": YoloWriter,
    "voc": VocWriter,
    "labelme": LabelMeWriter,
}
