"""What a dataset's own splits have in common."""

import numpy as np
from numpy.typing import NDArray

from detcli.config.data import DataConfig
from detcli.datasets.dataset import Dataset, concat_datasets
from detcli.datasets.splits.copies import copy_links
from detcli.datasets.splits.frames import frame_runs
from detcli.datasets.splits.groups import connect, group_names, name_links


def twins_in(
    dataset: Dataset, other: Dataset, config: DataConfig | None = None
) -> NDArray[np.int64]:
    """(N,): for each image, a copy of it in `other`, or -1.

    With a `config`, an image of the same `data.group_by` counts as a copy.
    """
    both = concat_datasets([dataset, other])
    names = group_names(both, config) if config else []
    groups = connect(len(both), [*copy_links(both), *name_links(names)])
    twins = np.full(len(both), -1)
    twins[groups[len(dataset) :]] = np.arange(len(other))
    return twins[groups[: len(dataset)]]


def neighbouring_frames(dataset: Dataset, other: Dataset) -> NDArray[np.int64]:
    """The images of `other` that are in a run of video frames with images of `dataset`."""
    runs = frame_runs(concat_datasets([dataset, other]), across_splits=True)
    shared = [run[run >= len(dataset)] for run in runs if run.min() < len(dataset)]
    return np.concatenate([np.empty(0, np.int64), *shared]) - len(dataset)
