"""Which image of a dataset the `image_id` of a COCO result stands for."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from detcli.datasets.dataset import Dataset
from detcli.datasets.discovery.image_lookup import parts_of, stem_of
from detcli.errors import FileError, join_names

# Tools make a number of a name in these ways: from `2007_000027` as VOC's converters do, from
# `COCO_val2014_000139`, and from Roboflow's `12_jpg.rf.3fa9`.
_NUMBER_RULES: list[Callable[[list[str]], str]] = [
    "".join,
    lambda numbers: numbers[-1],
    lambda numbers: numbers[0],
]


def images_by_id(truth: Dataset, ids: set[str], results: Path) -> dict[str, int]:
    """The position in `truth` of each id's image.

    Where the labels carry no ids, an id is the name of the image's file, or the number in it.
    """
    if any(own_ids := truth.images.ids.texts()):
        return {key: image for image, key in enumerate(own_ids)}
    paths = truth.images.paths.texts()
    by_name = _index({parts_of(path)[-1], stem_of(path)} for path in paths)
    matches = {key: by_name.get(parts_of(key)[-1], []) for key in ids}
    numbers = [re.findall(r"[0-9]+", stem_of(path)) for path in paths]
    readings = []
    for rule in _NUMBER_RULES:
        by_number = _index([rule(own).lstrip("0")] if own else [] for own in numbers)
        reading = {k: named or by_number.get(k.lstrip("0"), []) for k, named in matches.items()}
        readings.append(reading)

    def misfits(reading: dict[str, list[int]]) -> list[str]:
        return sorted(key for key, images in reading.items() if len(images) != 1)

    best = min(readings, key=lambda reading: len(misfits(reading)))
    rivals = [reading for reading in readings if not misfits(reading)]
    disputed = [key for key in sorted(ids) if any(rival[key] != best[key] for rival in rivals)]
    if unclear := misfits(best) or disputed:
        cause = (
            f"has results for the image ids {join_names(unclear)}. The labels carry no ids, and "
            "each of these is the name or the number of no image's file, or of several. Use the "
            "files' names as ids, or check --data and --split."
        )
        raise FileError(results, cause)
    return {key: images[0] for key, images in best.items()}


def _index(keys_of_images: Iterable[Iterable[str]]) -> dict[str, list[int]]:
    index = defaultdict(list)
    for image, keys in enumerate(keys_of_images):
        for key in keys:
            index[key].append(image)
    return index
