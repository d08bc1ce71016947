"""Instance masks: for each photo, an image in which each object has a value of its own."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from detcli.config.data import DataConfig
from detcli.datasets.folder import Folder
from detcli.datasets.formats.pairing import Pair, by_folder, read_pairs, with_unlabelled
from detcli.datasets.namesakes import MASK_FOLDER, stem_of
from detcli.datasets.problems import Problems
from detcli.datasets.records import ImageRecord, Labels, ObjectRecord, Splits
from detcli.datasets.splits import role_of
from detcli.media.images import image_bytes, opened
from detcli.structures.masks import Bitmap

CLASS_NAME = "object"

_MASK_ENDING = re.compile(r"[_. -](masks?|seg\w*|labels?|inst\w*|gt|ids)$")
_LAST_WORD = re.compile(r"[_. -]+[^_. -]*$|masks?$")
# Pascal VOC outlines its objects with this palette entry.
_VOID = 255


def find(folder: Folder) -> list[Path]:
    def is_mask(file: Path) -> bool:
        kinds = [name for name in folder.folders_of(file) if not role_of(name)]
        return bool(_MASK_ENDING.search(stem_of(file)) or (kinds and MASK_FOLDER.search(kinds[-1])))

    files = (
        list(filter(is_mask, folder.files(".png", ".tif", ".tiff"))) if folder.path.is_dir() else []
    )
    return files if set(folder.images) - set(map(str, files)) else []


def splits(folder: Folder, files: list[Path], config: DataConfig, problems: Problems) -> Splits:
    masks = set(map(str, files))
    folder.leave_out(masks)
    pairs = []
    for file in files:
        stems = [stem_of(file)]
        while len(stems) < 3:
            stems.append(_LAST_WORD.sub("", stems[-1]))
        stem = next(filter(folder.has_stem, stems), stems[0])
        with problems.reading(file):
            pairs.append(Pair(file, folder.nearest(stem, file)))
    read = partial(_read_file, max_pixels=config.max_pixels, problems=problems)

    def read_split(group: list[Pair]) -> Labels:
        return Labels(read_pairs(folder, group, read, problems), [CLASS_NAME])

    groups = by_folder(folder, with_unlabelled(folder, pairs))
    return {name: partial(read_split, group) for name, group in groups.items()}


def _read_file(file: Path, max_pixels: int, problems: Problems) -> ImageRecord:
    with opened(image_bytes(file), file, max_pixels) as image:
        values: NDArray[Any] = np.asarray(
            image.convert("RGB") if len(image.getbands()) > 1 else image
        )
        has_palette = image.mode == "P"
    if values.ndim == 3:
        values = values @ np.array([1 << 16, 1 << 8, 1], np.int32)
    rows, columns = np.nonzero(values)
    ids, owners = np.unique(values[rows, columns], return_inverse=True)
    near, far = np.full((2, len(ids)), max(values.shape)), np.zeros((2, len(ids)), np.int64)
    for axis, positions in enumerate((columns, rows)):
        np.minimum.at(near[axis], owners, positions)
        np.maximum.at(far[axis], owners, positions + 1)
    bitmaps = [
        Bitmap(values[top:bottom, left:right] == value, left, top)
        for value, (left, top, right, bottom) in zip(
            ids, np.vstack([near, far]).T.tolist(), strict=True
        )
    ]
    if has_palette and 1 < len(ids) < _VOID and ids[-1] == _VOID:
        bitmaps.pop()
        problems.warn(
            "void-value", file, "has the palette entry 255, which outlines objects; skipped it."
        )
    elif (
        len(ids) == 1
        and (pieces := cv2.connectedComponents(bitmaps[0].pixels.view(np.uint8))[0] - 1) > 1
    ):
        message = (
            f"has one value for {pieces} separate regions, so they are one object. "
            "If they are several, give each its own."
        )
        problems.warn("one-value-mask", file, message)
    objects = [ObjectRecord(CLASS_NAME, mask=bitmap) for bitmap in bitmaps]
    return ImageRecord(file, file.stem, objects, (values.shape[0], values.shape[1]))
