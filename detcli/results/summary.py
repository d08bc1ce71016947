"""summary.csv: the counts and sizes of each group of images, such as a treatment or a field."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli.media.pixel_size import PixelSize
from detcli.outputs.folder import OutputFolder
from detcli.results.csv_writer import CsvWriter, six_digits
from detcli.results.groups import Groups

_COLUMNS = ("group", "class", "images", "objects", "count_mean", "count_sd", "area_median")


@dataclass
class Sample:
    """The objects of one class in one group. Plain arrays keep a large job's memory small."""

    counts: "array[int]" = field(default_factory=lambda: array("i"))  # of the images that have any
    areas: "array[float]" = field(default_factory=lambda: array("f"))
    real_areas: "array[float]" = field(default_factory=lambda: array("f"))  # where that is known

    def all_counts(self, images: int) -> NDArray[Any]:
        return np.pad(np.array(self.counts, np.int64), (0, images - len(self.counts)))

    @property
    def has_real_areas(self) -> bool:
        return len(self.real_areas) == len(self.areas)


class GroupSummary:
    """Gathers a job's measurements, and writes the table. It also plots several groups."""

    FILES = ("summary.csv", "summary.png")

    def __init__(self, folder: OutputFolder, classes: Sequence[str], groups: Groups) -> None:
        self._folder, self._classes, self._groups = folder, classes, groups
        self._images: dict[str, int] = defaultdict(int)
        self._samples: dict[tuple[str, int], Sample] = defaultdict(Sample)
        self._unit: str | None = None

    def add(
        self, origin: str, labels: NDArray[Any], areas: NDArray[Any], scale: PixelSize | None
    ) -> None:
        """Take one image or frame, with the label and the area in pixels of each object."""
        group = self._groups.of(Path(origin))
        self._images[group] += 1
        self._unit = scale.unit if scale else self._unit
        for label in np.unique(labels).tolist():
            sample, own = self._samples[group, label], areas[labels == label]
            sample.counts.append(len(own))
            sample.areas.extend(own.tolist())
            sample.real_areas.extend((own * scale.area).tolist() if scale else ())

    def close(self) -> None:
        images = {group: self._images[group] for group in sorted(self._images, key=_natural_order)}
        columns = [*_COLUMNS, *([f"area_median_{self._unit}2"] if self._unit else [])]
        with closing(CsvWriter(self._folder, self.FILES[0], columns)) as table:
            for group, image_count in images.items():
                for label, name in enumerate(self._classes):
                    sample = self._samples.get((group, label), Sample())
                    table.add(group, name, image_count, *self._figures(sample, image_count))
        if len(images) > 1 and self._samples:
            from detcli.results.summary_plot import plot_summary  # Matplotlib is slow to import.

            by_class: dict[str, dict[str, Sample]] = defaultdict(dict)
            for (group, label), sample in self._samples.items():
                by_class[self._classes[label]][group] = sample
            self._folder.write(self.FILES[1], plot_summary(by_class, images, self._unit))

    def _figures(self, sample: Sample, images: int) -> list[float | None]:
        counts = sample.all_counts(images)
        figures = [counts.mean(), counts.std(ddof=1) if images > 1 else math.nan]
        figures.append(_median(sample.areas))
        if self._unit:
            figures.append(_median(sample.real_areas) if sample.has_real_areas else math.nan)
        return [len(sample.areas), *map(six_digits, figures)]


def _median(values: "array[float]") -> float:
    return float(np.median(values)) if values else math.nan


def _natural_order(name: str) -> list[int | str]:
    """A key that puts day2 before day10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]
