"""A dataset on disk: its format, its splits, and the way from their files to a `Dataset`."""

from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from detcli.config.data import DataConfig, FormatName, MaskKind, Unlabelled
from detcli.config.section import Auto
from detcli.datasets.checks.consistency import check_across_splits, check_class_map, check_split
from detcli.datasets.checks.images import ImageUse, check_images
from detcli.datasets.checks.problems import Problems
from detcli.datasets.checks.repair import repair
from detcli.datasets.dataset import Dataset
from detcli.datasets.discovery.detect_format import discover
from detcli.datasets.formats.registry import FORMATS
from detcli.datasets.records import ImageRecord
from detcli.datasets.unsplit import with_unsplit_in_training
from detcli.errors import join_names
from detcli.runtime.allocator import collector_paused


class Reading(NamedTuple):
    """What was decided about a dataset's files: the values of these keys of `data`."""

    format: FormatName | Auto = "auto"
    masks: MaskKind | Auto = "auto"
    unlabelled_images: Unlabelled | Auto = "auto"
    min_mask_area: int | Auto = "auto"


class DatasetReader:
    """Detects a dataset's format and splits, and reads a split into a `Dataset` on demand.

    A `recorded` reading settles what `config` leaves as `auto`.
    """

    def __init__(
        self, path: Path, config: DataConfig, problems: Problems, recorded: Reading | None = None
    ) -> None:
        if recorded:
            open_keys = [key for key in Reading._fields if getattr(config, key) == "auto"]
            config = config.replace(**{key: getattr(recorded, key) for key in open_keys})
        self.path, self._config, self._problems = path, config, problems
        self.title = str(path)
        source = discover(path, config, problems)
        self.format, self._folder = source.format, source.folder
        readers = FORMATS[self.format].read_splits(source, config, problems)
        self._readers = with_unsplit_in_training(readers, self._folder, problems)
        self.splits = list(self._readers)
        reading = Reading(cast(FormatName, self.format), unlabelled_images=config.unlabelled_images)
        self.readings = [reading]  # A `JoinedReader` has several.
        # Every class name in the files read so far, before `data.class_map`.
        self.written_names: set[str] = set()

    def read(self, split: str, images: ImageUse = "check") -> Dataset:
        """Read, repair and check a split. It is fit for use only if no error was recorded."""
        config, problems = self._config, self._problems
        with collector_paused():
            labels = self._readers[split]()
            labels.images = self._without_unlabelled(labels.images, split)
            labels.normalise_names()
            reading = self.readings[0]._replace(
                masks=labels.mask_kind or "auto", min_mask_area=labels.min_mask_area or "auto"
            )
            self.readings = [reading]
            checked_images = check_images(labels.images, self._folder, config, problems, images)
            dataset = repair(labels, checked_images, config, problems)
            self.written_names.update(labels.classes)
            self.written_names.update(o.name for image in labels.images for o in image.objects)
            unlabelled = [
                checked.record.name
                for checked in checked_images
                if checked.record.label_file is None
            ]
            del labels, checked_images  # While the collector is still paused.
        check_split(dataset, f"{self.path} ({split})", unlabelled, config, problems)
        if config.skip_empty_images:
            return dataset.subset(np.diff(dataset.starts) > 0)
        return dataset

    def _without_unlabelled(self, images: list[ImageRecord], split: str) -> list[ImageRecord]:
        """Leave out photos that nobody has labelled. As background they would hide objects."""
        setting = self._config.unlabelled_images
        kept, left_out = [], []
        for image in images:
            is_background = setting == "background" or (setting == "auto" and image.is_declared)
            if image.label_file or image.objects or is_background:
                kept.append(image)
            else:
                left_out.append(Path(image.name).name)
        if left_out:
            message = (
                f"{len(left_out)} of {len(images)} images have no label file, and are left out "
                f"({join_names(left_out, 3)}). If they show no objects, pass "
                "--set data.unlabelled_images=background."
            )
            self._problems.warn("unlabelled-images", f"{self.path} ({split})", message)
        return kept

    def read_all(self) -> dict[str, Dataset]:
        splits = {name: self.read(name) for name in self.splits}
        if not self._problems.has_errors:  # They would make classes look absent.
            check_class_map(self.written_names, self._config, self.path, self._problems)
            check_across_splits(splits, self.path, self._problems)
            if not any(dataset.class_counts().any() for dataset in splits.values()):
                self._problems.fail("no-objects", self.path, "has no objects to learn. Label some.")
        return splits


def read_dataset(path: Path, config: DataConfig) -> dict[str, Dataset]:
    """Every split, once the warnings have been shown. An error in any is raised."""
    problems = Problems()
    splits = DatasetReader(path, config, problems).read_all()
    problems.report()
    return splits
