"""Labelled photos that are in none of a dataset's splits. They join training."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from detcli.datasets.checks.problems import Problems
from detcli.datasets.discovery.folder import DatasetFolder
from detcli.datasets.records import ImageRecord, Labels, Splits, join_labels
from detcli.datasets.splits.names import UNSPLIT, role_of
from detcli.errors import join_names


def with_unsplit_in_training(splits: Splits, folder: DatasetFolder, problems: Problems) -> Splits:
    """Add the photos of `UNSPLIT` to each training split. If there is none, they serve as one."""
    named = {name: read for name, read in splits.items() if name != UNSPLIT}
    if not named or UNSPLIT not in splits:
        return splits

    def read_unsplit(others: dict[str, Labels]) -> Labels:
        # People keep the whole set beside the splits that they made of it.
        taken = _Photos(folder, (image for own in others.values() for image in own.images))
        labels = splits[UNSPLIT]()
        images = [image for image in labels.images if image not in taken]
        if names := [Path(image.path or image.name) for image in images if image.label_file]:
            examples = join_names(("/".join(name.parts[-2:]) for name in names), 3)
            message = (
                f"{len(names)} labelled images are in none of the splits {', '.join(named)} "
                f"({examples}). They count as training images."
            )
            problems.warn("images-outside-splits", folder.path, message)
        return replace(labels, images=images)

    def read_training(name: str) -> Labels:
        others = {other: read() for other, read in named.items()}
        unsplit = read_unsplit(others)
        if name == UNSPLIT:
            return unsplit
        return join_labels([others[name], unsplit]) if unsplit.images else others[name]

    training = [name for name in named if role_of(name) in ("train", "trainval")]
    training = training or [name for name in named if not role_of(name)] or [UNSPLIT]
    return named | {name: partial(read_training, name) for name in training}


class _Photos:
    """Some photos, among which another is found if it is the same file or an exact copy."""

    def __init__(self, folder: DatasetFolder, images: Iterable[ImageRecord]) -> None:
        self._folder = folder
        self._by_size: dict[int, set[str]] = defaultdict(set)
        for path in filter(None, map(self._file_of, images)):
            self._by_size[Path(path).stat().st_size].add(path)

    def __contains__(self, image: ImageRecord) -> bool:
        if not (path := self._file_of(image)):
            return False
        others = self._by_size[Path(path).stat().st_size]
        return path in others or any(filecmp.cmp(path, other, shallow=False) for other in others)

    def _file_of(self, image: ImageRecord) -> str | None:
        folder = self._folder
        path = image.path or folder.find_image(image.name, image.label_file or folder.path)
        return path if path and os.access(path, os.R_OK) else None
