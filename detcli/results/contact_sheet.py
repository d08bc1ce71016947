"""Many labelled images in one picture."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from detcli.datasets.dataset import Dataset
from detcli.errors import FileError
from detcli.media.images import Pixels, read_image
from detcli.results.drawing import draw
from detcli.structures.affine import scaling
from detcli.structures.instances import Instances, Objects
from detcli.transforms.augment import transform_and_clip
from detcli.transforms.batches import Batches
from detcli.transforms.preprocess import resize

_THUMBNAIL_SIDE = 480
_GAP, _GREY = 6, 32


def resize_long_side(pixels: Pixels, side: int) -> tuple[Pixels, tuple[float, float]]:
    """The image with that long side, and the factors by which x and y change."""
    original = np.array(pixels.shape[:2])
    height, width = (original * side / original.max()).round().clip(1).astype(int).tolist()
    return resize(pixels, height, width), (width / original[1], height / original[0])


def thumbnail(pixels: Pixels, objects: Objects, classes: Sequence[str]) -> Pixels:
    """The image is resized first, so that lines and captions stay legible."""
    small, factors = resize_long_side(pixels, _THUMBNAIL_SIDE)
    window = (0, 0, small.shape[1], small.shape[0])
    return draw(small, transform_and_clip(objects, scaling(*factors), window), classes)


def labelled_images(dataset: Dataset, count: int) -> Iterator[Pixels]:
    """Spread evenly over the dataset."""
    for image in np.unique(np.linspace(0, len(dataset) - 1, count).round().astype(int)).tolist():
        yield thumbnail(dataset.pixels(image), dataset.instances(image), dataset.classes)


def network_inputs(batches: Batches, count: int) -> Iterator[Pixels]:
    """The first images of a run, pixel for pixel."""
    for number in range(count):
        step, position = divmod(number, batches.batch_size)
        (example,) = batches.examples(step, [position])
        length = len(example.crowds)
        crowds = Instances(example.crowds, np.zeros(length, np.int64), crowd=np.ones(length, bool))
        with_crowds = draw(example.pixels, crowds, batches.dataset.classes)
        yield draw(with_crowds, example.objects, batches.dataset.classes)


def contact_sheet(pictures: Sequence[Pixels]) -> Pixels:
    height, width = np.max([picture.shape[:2] for picture in pictures], axis=0) + _GAP
    columns = math.ceil(math.sqrt(len(pictures)))
    rows = math.ceil(len(pictures) / columns)
    sheet = np.full((rows * height + _GAP, columns * width + _GAP, 3), _GREY, np.uint8)
    for index, picture in enumerate(pictures):
        top, left = np.multiply(divmod(index, columns), (height, width)) + _GAP
        sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return sheet


def is_contact_sheet(file: Path) -> bool:
    """Whether an image has the frame of `contact_sheet`: dark grey, and just that wide."""
    try:
        distance = np.abs(read_image(file).mean(2) - _GREY)
    except FileError:
        return False
    if min(distance.shape) <= 2 * _GAP:
        return False
    frame = [distance[:_GAP], distance[-_GAP:], distance[:, :_GAP], distance[:, -_GAP:]]
    noise = max(side.mean() for side in frame)  # JPEG blurs the frame a little.
    return bool(noise < 3 and distance[_GAP].mean() > noise and distance[:, _GAP].mean() > noise)
