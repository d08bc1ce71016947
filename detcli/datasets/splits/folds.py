"""Dividing a dataset into folds, for cross-validation."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from detcli.config.data import DataConfig
from detcli.datasets.dataset import Dataset
from detcli.datasets.splits.groups import GroupTable, find_groups
from detcli.datasets.splits.holdout import unfit_to_validate
from detcli.errors import UsageError


def assign_folds(
    dataset: Dataset, config: DataConfig, count: int, learnt: Collection[int] = ()
) -> NDArray[np.int64]:
    """(N,): each photo's fold from 0 to `count` - 1, or -1 if it must always be trained on.

    A group stays whole. It goes to the fold that has least of its classes, and the fewest photos.
    """
    groups = find_groups(dataset, config, 1 / count)
    table, totals = GroupTable(dataset, groups), dataset.class_counts()
    unfit = set(groups[unfit_to_validate(dataset, config, learnt)].tolist())

    def largest_share(group: int) -> float:
        """Of any class's objects. It is 1 for a class's only group, and 0 with no objects."""
        labels, counts = table.objects(group)
        return float((counts / totals[labels]).max(initial=0))

    free = [g for g in table.order.tolist() if g not in unfit and largest_share(g) < 1]
    if (labelled := int(table.has_objects[free].sum())) < count:
        raise UsageError(
            f"{count} folds need {count} separate photos with objects, and there are {labelled}. "
            "Copies and frames of a video count as one, and unedited drafts, photos that the "
            "initial model learnt and a class's only photo as none. Label more, or use fewer folds."
        )
    folds = np.full(len(table.sizes), -1)
    sizes, objects = np.zeros(count), np.zeros((count, len(totals)))
    free_images = table.sizes[free].sum()
    # The groups that are hardest to make up for come first.
    free.sort(key=lambda g: (table.has_objects[g], table.sizes[g], largest_share(g)), reverse=True)
    for group in free:
        labels, counts = table.objects(group)
        # How much the sum of the squared shares would grow: of the photos, and of each class.
        growth = len(totals) * sizes * table.sizes[group] / free_images**2
        growth += objects[:, labels] @ (counts / totals[labels] ** 2)
        folds[group] = fold = growth.argmin()
        sizes[fold] += table.sizes[group]
        objects[fold, labels] += counts
    return folds[groups]
