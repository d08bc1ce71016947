"""VOC's `SegmentationObject` and `SegmentationClass`, joined to the boxes of its XML files."""

from typing import Self

import numpy as np

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems
from detcli.datasets.discovery.folder import DatasetFolder
from detcli.datasets.formats.masks import layout
from detcli.datasets.formats.masks.reader import MaskSet
from detcli.datasets.records import ImageRecord, ObjectRecord
from detcli.runtime.progress import tracked
from detcli.structures.box_iou import pairwise_iou
from detcli.structures.masks import Bitmap

FOLDERS = {"SegmentationObject", "SegmentationClass"}
# A box belongs to a mask if it has this IoU with the mask's own. VOC's outlines shrink each mask.
_LEAST_IOU = 0.3


class VocMasks:
    """The masks of a dataset that has XML files too."""

    def __init__(self, masks: MaskSet, problems: Problems) -> None:
        self._masks, self._problems = masks, problems
        self._by_image = {files[0].image: files for files in masks.groups}

    @classmethod
    def find(cls, folder: DatasetFolder, config: DataConfig, problems: Problems) -> Self | None:
        """None unless objects have masks of their own. Those of classes alone do not fit boxes."""
        if not any("SegmentationObject" in name for name in folder.file_names(".png")):
            return None
        files = [file for file in layout.find(folder) if FOLDERS & set(file.parts)]
        return cls(MaskSet(folder, files, config, problems), problems) if files else None

    def add_to(self, records: list[ImageRecord]) -> None:
        for record in tracked(records, "Reading masks", len(records)):
            if files := self._by_image.get(record.path):
                with self._problems.reading(files[0].path):
                    masked = self._masks.read(files)
                    if record.size and masked.size != record.size:
                        raise ValueError(f"its size is not the one in {record.label_file}")
                    record.objects = _joined(record.objects, masked.objects)


def _joined(boxed: list[ObjectRecord], masked: list[ObjectRecord]) -> list[ObjectRecord]:
    """Each box takes the mask that fits it. CVAT writes no box for a polygon, so the rest stay."""
    from scipy.optimize import linear_sum_assignment  # It is slow to import.

    own_boxes = [record.mask.box() for record in masked if isinstance(record.mask, Bitmap)]
    boxes = np.array([record.box for record in boxed], np.float64)
    ious = np.nan_to_num(pairwise_iou(boxes.reshape(-1, 4), np.reshape(own_boxes, (-1, 4))))
    pairs = zip(*linear_sum_assignment(ious, maximize=True), strict=True)
    taken = {column: row for row, column in pairs if ious[row, column] >= _LEAST_IOU}
    for column, row in taken.items():
        boxed[row].mask = masked[column].mask
    return boxed + [record for column, record in enumerate(masked) if column not in taken]
