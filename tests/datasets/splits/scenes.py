"""Photos that look like photos when they are shrunk, as plain noise does not."""

from pathlib import Path

import numpy as np
from PIL import Image

from detcli.config.data import DataConfig
from detcli.datasets.splits.build import training_sets
from tests.datasets.files import voc, write

SIDE, OBJECT = 96, 16


def save(path, background, place=None, name="cat", turn=None, **options):
    """A labelled square on the `background`, which is a seed. So is `place`, unless it is x, y."""
    blobs = np.random.default_rng(background).integers(0, 200, (6, 6, 3), np.uint8)
    image = Image.fromarray(blobs).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    if not isinstance(place, tuple):
        generator = np.random.default_rng([background, place or 0])
        place = generator.integers(0, SIDE - OBJECT, 2).tolist()
    box = (*place, place[0] + OBJECT, place[1] + OBJECT)
    image.paste("white", box)
    path = write(path, b"")
    (turn(image) if turn else image).save(path, **options)
    write(path.with_suffix(".xml"), voc(path.name, [(name, box)], (SIDE, SIDE)))
    return path


def stills(folder, numbers, **options):
    for number in numbers:
        save(Path(folder, f"still_{number:03}.jpg"), number, **options)


def clip(folder, number, frames):
    for frame in range(frames):
        save(Path(folder, f"clip{number}_{frame}.jpg"), 1000 + number, (5 + frame, 30))


def roboflow(name, number):
    return f"{name}_jpg.rf.{number:032x}.jpg"


def names(dataset):
    return sorted(dataset.path(image).name for image in range(len(dataset)))


def sides(path, record=None, learnt=(), **settings):
    sets = training_sets(DataConfig(path=path, **settings), record, learnt)
    return names(sets.train), names(sets.val)
