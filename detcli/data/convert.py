"""Writing a dataset in another format."""

import logging

from detcli.data.checks import all_classes
from detcli.data.dataset import ANY_CLASS, Dataset
from detcli.data.formats.coco import CocoWriter
from detcli.data.formats.labelme import LabelMeWriter
from detcli.data.formats.voc import VocWriter
from detcli.data.formats.writing import Labelled, Writer
from detcli.data.formats.yolo import YoloWriter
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
    classes = all_classes(splits)
    writer = WRITERS[format](output, classes)
    for split, dataset in splits.items():
        labels = {old: classes.index(name) for old, name in enumerate(dataset.classes)}
        objects = dataset.objects
        for image in tracked(range(len(dataset)), f"Writing {split}", len(dataset)):
            entries = [
                Labelled(
                    labels.get(int(objects.labels[row]), ANY_CLASS),
                    objects.boxes[row].tolist(),
                    dataset.mask(row, image),
                    bool(objects.crowd[row]),
                    bool(objects.difficult[row]),
                    float(objects.areas[row]),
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
