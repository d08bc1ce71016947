"""Writing a dataset in another format."""

import logging
from collections.abc import Callable, Sequence

from detcli.datasets.dataset import ANY_CLASS, Dataset
from detcli.datasets.formats.coco import CocoWriter
from detcli.datasets.formats.labelme import LabelMeWriter
from detcli.datasets.formats.voc import VocWriter
from detcli.datasets.formats.writer import Labelled, Writer
from detcli.datasets.formats.yolo import YoloWriter
from detcli.runtime.progress import tracked

log = logging.getLogger(__name__)

WRITERS: dict[str, type[Writer]] = {
    "coco": CocoWriter,
    "yolo": YoloWriter,
    "voc": VocWriter,
    "labelme": LabelMeWriter,
}


def convert(
    splits: dict[str, Dataset],
    writer: Writer,
    objects_of: Callable[[Dataset, int, Sequence[str]], list[Labelled]] | None = None,
) -> None:
    """Write all splits, with copies of their images. `objects_of` stands in for `labelled`."""
    for split, dataset in splits.items():
        for image in tracked(range(len(dataset)), f"Writing {split}", len(dataset)):
            # A copy would bring along a rotation that the labels ignore, or be a LabelMe file.
            path = dataset.path(image)
            can_copy = dataset.images.upright[image] and path.suffix.lower() != ".json"
            writer.add(
                split,
                path,
                dataset.size(image),
                (objects_of or labelled)(dataset, image, writer.classes),
                None if can_copy else dataset.pixels(image),
            )
    finish(writer)


def labelled(dataset: Dataset, image: int, classes: Sequence[str]) -> list[Labelled]:
    """An image's objects, with labels that index `classes`."""

    def entry(row: int) -> Labelled:
        objects, label = dataset.objects, int(dataset.objects.labels[row])
        return Labelled(
            label=ANY_CLASS if label == ANY_CLASS else classes.index(dataset.classes[label]),
            box=objects.boxes[row].tolist(),
            mask=dataset.mask(row, image),
            crowd=bool(objects.crowd[row]),
            difficult=bool(objects.difficult[row]),
            area=float(objects.areas[row]),
        )

    return list(map(entry, dataset.rows(image)))


def finish(writer: Writer) -> None:
    """Close a writer, and warn of what its format could not hold."""
    writer.close()
    format = next(name for name, kind in WRITERS.items() if isinstance(writer, kind))
    for loss, count in (+writer.losses).items():
        log.warning("For %d objects, %s cannot hold %s.", count, format, loss)
