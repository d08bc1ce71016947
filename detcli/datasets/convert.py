"""Writing a dataset in another format."""

import logging

from detcli.datasets.checks import all_classes
from detcli.datasets.dataset import ANY_CLASS, Dataset
from detcli.datasets.formats.coco import CocoWriter
from detcli.datasets.formats.labelme import LabelMeWriter
from detcli.datasets.formats.voc import VocWriter
from detcli.datasets.formats.writing import Labelled, Writer
from detcli.datasets.formats.yolo import YoloWriter
from detcli.files import OutputFolder
from detcli.progress import tracked

log = logging.getLogger(__name__)

WRITERS: dict[str, type[Writer]] = {
    "coco": CocoWriter,
    "yolo": YoloWriter,
    "voc": VocWriter,
    "labelme": LabelMeWriter,
}


def convert(splits: dict[str, Dataset], output: OutputFolder, format: str) -> None:
    """Write all splits, with copies of their images, and warn of what the format cannot hold."""
    classes = all_classes(splits)
    writer = WRITERS[format](output, classes)
    for split, dataset in splits.items():
        labels = {old: classes.index(name) for old, name in enumerate(dataset.classes)}
        objects = dataset.objects
        for image in tracked(range(len(dataset)), f"Writing {split}", len(dataset)):
            entries = [
                Labelled(
                    label=labels.get(int(objects.labels[row]), ANY_CLASS),
                    box=objects.boxes[row].tolist(),
                    mask=dataset.mask(row, image),
                    crowd=bool(objects.crowd[row]),
                    difficult=bool(objects.difficult[row]),
                    area=float(objects.areas[row]),
                )
                for row in dataset.rows(image)
            ]
            # A copy would bring along a rotation that the labels ignore, or be a LabelMe file.
            path = dataset.path(image)
            can_copy = dataset.images.upright[image] and path.suffix.lower() != ".json"
            writer.add(
                split,
                path,
                dataset.size(image),
                entries,
                None if can_copy else dataset.pixels(image),
            )
    finish(writer, format)


def finish(writer: Writer, format: str) -> None:
    writer.close()
    for loss, count in (+writer.losses).items():
        log.warning("For %d objects, %s cannot hold %s.", count, format, loss)
