"""VOC's `SegmentationObject` and `SegmentationClass`, joined to the boxes of its XML files."""

from pathlib import Path

import numpy as np

from detcli.datasets.checks.problems import Problems
from detcli.datasets.discovery.folder import DatasetFolder
from detcli.datasets.formats.masks.reader import MaskSet
from detcli.datasets.records import ImageRecord, ObjectRecord
from detcli.runtime.progress import with_progress
from detcli.structures.box_iou import pairwise_iou
from detcli.structures.masks import Bitmap

_FOLDERS = {"SegmentationObject", "SegmentationClass"}
# A box belongs to a mask if it has this IoU with the mask's own. VOC's outlines shrink each mask.
_MIN_IOU = 0.3


def select(folder: DatasetFolder, masks: list[Path]) -> list[Path]:
    """Pick VOC's own from a folder's masks. Masks of classes alone fit no boxes, and give none."""
    if not any("SegmentationObject" in name for name in folder.file_names(".png")):
        return []
    return [file for file in masks if _FOLDERS & set(file.parts)]


def add_masks(records: list[ImageRecord], masks: MaskSet, problems: Problems) -> None:
    """Give the objects that were read from XML files their masks."""
    by_image = {files[0].image: files for files in masks.groups}
    for record in with_progress(records, "Reading masks", len(records)):
        if files := by_image.get(record.path):
            with problems.reading(files[0].path):
                masked = masks.read(files)
                if record.size and masked.size != record.size:
                    raise ValueError(f"its size is not the one in {record.label_file}")
                record.objects = _match_to_boxes(record.objects, masked.objects)


def _match_to_boxes(boxed: list[ObjectRecord], masked: list[ObjectRecord]) -> list[ObjectRecord]:
    """Give each box the mask that fits it. Other masks stay: CVAT writes no box for a polygon."""
    from scipy.optimize import linear_sum_assignment  # It is slow to import.

    own_boxes = [record.mask.box() for record in masked if isinstance(record.mask, Bitmap)]
    boxes = np.array([record.box for record in boxed], np.float64)
    ious = np.nan_to_num(pairwise_iou(boxes.reshape(-1, 4), np.reshape(own_boxes, (-1, 4))))
    pairs = zip(*linear_sum_assignment(ious, maximize=True), strict=True)
    taken = {column: row for row, column in pairs if ious[row, column] >= _MIN_IOU}
    for column, row in taken.items():
        boxed[row].mask = masked[column].mask
    return boxed + [record for column, record in enumerate(masked) if column not in taken]
