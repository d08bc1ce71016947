"""Several datasets as one. Classes match by name, and for a photo in two the later labels win."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems
from detcli.datasets.class_names import ClassNames
from detcli.datasets.dataset import Dataset, concat_datasets
from detcli.datasets.reader import DatasetReader, Reading
from detcli.datasets.same_photos import find_same_photos
from detcli.datasets.splits.holdout import held_out
from detcli.datasets.splits.names import UNSPLIT, distinct, role_of
from detcli.errors import join_names
from detcli.migrations import Draw

log = logging.getLogger(__name__)

Splits = dict[str, Dataset]


class JoinedReader:
    """Reads `config.paths`, and offers their splits as a `DatasetReader` offers those of one.

    `recorded` says how the first of the datasets were read before, and `draw` how each was split.
    `origins` has, for each split, the number of the dataset that each of its photos is from.
    """

    def __init__(
        self,
        config: DataConfig,
        problems: Problems,
        recorded: Sequence[Reading] = (),
        draw: Draw | None = None,
        class_names: ClassNames | None = None,
    ) -> None:
        self.class_names = names = class_names or ClassNames(config)
        pairs = zip_longest(config.paths, recorded[: len(config.paths)])
        readers = [DatasetReader(path, config, problems, own, names) for path, own in pairs]
        self.path = config.paths[0]
        self.title = " and ".join(str(reader.path) for reader in readers)
        self.format = ", ".join(dict.fromkeys(reader.format for reader in readers))
        sets = [{name: reader.read(name) for name in distinct(reader.splits)} for reader in readers]
        if problems.has_errors:
            problems.report()
        self._readers = readers
        self.readings = [reader.readings[0] for reader in readers]
        self.written_names = {name for reader in readers for name in reader.written_names}
        sets = _with_holdout(sets, config, draw)
        self.joined, self.origins = _joined(_with_shared_names(sets))
        self.splits = list(self.joined)

    def read(self, split: str, images: str = "check") -> Dataset:
        return self.joined[split]

    def check_unused_photos(self) -> None:
        for reader in self._readers:
            reader.check_unused_photos()


def _with_holdout(sets: list[Splits], config: DataConfig, draw: Draw | None) -> list[Splits]:
    """Hold out of the first sets what training on those alone would, until one has its own split.

    Were their photos all to go to training, a later round would learn from an earlier one's test.
    """
    has_val = ["val" in map(role_of, splits) for splits in sets]
    is_val_named = config.val_path or config.val_split
    if not (any(has_val) or (draw and not is_val_named)):
        return sets
    result = [dict(splits) for splits in sets]
    for index, splits in enumerate(result[: has_val.index(True) if any(has_val) else None]):
        for name in [name for name in splits if _purpose(name) == "train"][:1]:
            dataset = splits[name]
            if draw:  # Only the first set has to have objects on both sides.
                labelled = np.flatnonzero((np.diff(dataset.starts) > 0) & (index == 0))
                is_held = draw(dataset.images.digests, labelled, config.val_share)
            else:
                is_held = held_out(dataset, config)
            splits[name] = dataset.subset(~is_held)
            if is_held.any():
                splits["val"] = dataset.subset(is_held)
    return result


def _purpose(split: str) -> str:
    role = role_of(split)
    return "train" if split == UNSPLIT or role == "trainval" else role or split


def _with_shared_names(sets: list[Splits]) -> list[list[tuple[str, Dataset]]]:
    """Splits with one purpose, such as `val` and `valid`, get the name that comes first."""
    names = [name for splits in sets for name in splits]
    if set(names) != {UNSPLIT}:
        names = ["train" if name == UNSPLIT else name for name in names]
    first = {_purpose(name): name for name in reversed(names)}
    return [[(first[_purpose(name)], part) for name, part in splits.items()] for splits in sets]


class _Entry(NamedTuple):
    """An image of the result. Its photo and its labels are each a row among all the images."""

    split: str
    photo: int
    labels: int


def _joined(sets: list[list[tuple[str, Dataset]]]) -> tuple[Splits, dict[str, NDArray[np.int64]]]:
    whole = concat_datasets([part for splits in sets for _, part in splits])
    entries: list[_Entry] = []
    start = 0
    for splits in sets:
        names = [name for name, part in splits for _ in range(len(part))]
        later = [_Entry(name, row, row) for row, name in enumerate(names, start)]
        entries, start = _merge_entries(entries, later, whole), start + len(later)

    def split(name: str) -> Dataset:
        own = [entry for entry in entries if entry.split == name]
        photos = whole.images.take(np.array([entry.photo for entry in own]))
        return replace(whole.subset(np.array([entry.labels for entry in own])), images=photos)

    ends = np.cumsum([sum(len(part) for _, part in splits) for splits in sets])
    origins = {
        name: ends.searchsorted([e.photo for e in entries if e.split == name], "right")
        for name in dict.fromkeys(entry.split for entry in entries)
    }
    return {name: split(name) for name in origins}, origins


def _merge_entries(earlier: list[_Entry], later: list[_Entry], whole: Dataset) -> list[_Entry]:
    """A photo in both keeps its file and its split, unless only the later set holds it out."""
    by_photo = defaultdict(list)
    for entry in earlier:
        by_photo[entry.photo].append(entry)
    same_photos = find_same_photos(whole, list(by_photo), [entry.photo for entry in later])
    replaced, added = set[_Entry](), []
    for entry in later:
        row = entry.photo
        twins = [twin for photo in same_photos[row] for twin in by_photo[photo]]
        replaced.update(twins)
        held_splits = (e.split for e in (*twins, entry) if _purpose(e.split) != "train")
        split = next(held_splits, entry.split)
        photo = next((e.photo for e in twins if _share_a_frame(whole, e.photo, row)), row)
        added.append(_Entry(split, photo, labels=row))
    if names := sorted(whole.path(entry.photo).name for entry in replaced):
        log.info(
            "%d photos are in two datasets, and get the later one's labels: %s",
            len(names),
            join_names(names, 3),
        )
    return [entry for entry in earlier if entry not in replaced] + added


def _share_a_frame(dataset: Dataset, first: int, second: int) -> bool:
    """Whether two files of a photo were labelled the same way up."""
    upright = dataset.images.upright
    return dataset.size(first) == dataset.size(second) and upright[first] == upright[second]
