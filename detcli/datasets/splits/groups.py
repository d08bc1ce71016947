"""Groups of images that are so alike that a model which learnt one cannot be tested on another."""

import os
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from detcli.config.data import DataConfig
from detcli.datasets.dataset import Dataset
from detcli.datasets.splits.copies import Link, copy_links
from detcli.datasets.splits.frames import frame_runs
from detcli.errors import UsageError

# A run of frames with more than this share of all the images is too much to hold out whole.
_LONG_RUN = 0.4


def find_groups(dataset: Dataset, config: DataConfig, share: float) -> NDArray[np.int64]:
    """(N,): each image's group, which joins copies, runs of frames and `data.group_by`'s matches.

    A video that makes up much of the dataset is cut into stretches of about `share` of the images.
    """
    names = group_names(dataset, config)
    links = [*copy_links(dataset), *name_links(names)]
    unnamed = np.flatnonzero([name is None for name in names])
    runs = frame_runs(dataset.subset(unnamed))
    # Roboflow's variants make a frame count several times.
    copies = connect(len(dataset), links)
    weights = np.bincount(copies)[copies]
    for run in (unnamed[each] for each in runs):
        _, firsts = np.unique(copies[run], return_index=True)
        part = weights[run[firsts]].sum() / len(dataset)
        count = max(round(part / share), 2) if part > _LONG_RUN else 1
        for stretch in np.array_split(run, count):
            links += pairwise(stretch.tolist())
    return connect(len(dataset), links)


def group_names(dataset: Dataset, config: DataConfig) -> list[str | None]:
    """What `data.group_by` matches in each image's path, or None."""
    if config.group_by is None or not len(dataset):
        return [None] * len(dataset)
    pattern = re.compile(config.group_by)
    paths = [Path(os.path.abspath(dataset.path(image))) for image in range(len(dataset))]
    given = filter(None, (*config.paths, config.val_path, config.images))
    roots = [Path(os.path.abspath(path if path.is_dir() else path.parent)) for path in given]

    def name_of(path: Path) -> str | None:
        # The part within the dataset comes first, so that where the dataset lies does not count.
        inner = [path.relative_to(root) for root in roots if path.is_relative_to(root)]
        matches = (pattern.search(each.as_posix()) for each in (*inner, path))
        return next((match[0] for match in matches if match and match[0]), None)

    names = list(map(name_of, paths))
    if not any(names):
        raise UsageError(
            f"data.group_by: {config.group_by} matches no image's path, such as {paths[0]}. "
            "Correct the pattern."
        )
    return names


def name_links(names: list[str | None]) -> list[Link]:
    firsts: dict[str, int] = {}
    for image, name in enumerate(names):
        if name is not None:
            firsts.setdefault(name, image)
    return [(firsts[name], image) for image, name in enumerate(names) if name is not None]


def connect(count: int, links: Iterable[Link]) -> NDArray[np.int64]:
    """(count,): a number from 0 up for each image, which those that are linked share."""
    ends = np.array(list(links), np.int64).reshape(-1, 2)
    graph = coo_array((np.ones(len(ends)), (ends[:, 0], ends[:, 1])), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def whole_groups(groups: NDArray[np.int64], marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """(N,): the `marked` images, and all that share a group with one."""
    return np.isin(groups, groups[marked])


class GroupTable:
    """What each of a dataset's G groups holds.

    `order` lists the groups by their least hash, so that no seed, name or folder changes it.
    """

    def __init__(self, dataset: Dataset, groups: NDArray[np.int64]) -> None:
        self.sizes = np.bincount(groups)
        least = np.full(len(self.sizes), np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(least, groups, dataset.images.digests)
        self.order = np.argsort(least, kind="stable")
        real = ~dataset.objects.crowd
        cells = (groups[dataset.image_indices[real]], dataset.objects.labels[real])
        shape = (len(self.sizes), len(dataset.classes))
        self._counts = coo_array((np.ones(real.sum(), np.int64), cells), shape=shape).tocsr()
        self.has_objects = np.diff(self._counts.indptr) > 0

    def objects(self, group: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The labels that occur in a group, and the number of objects of each."""
        own = slice(*self._counts.indptr[group : group + 2])
        return self._counts.indices[own], self._counts.data[own]
