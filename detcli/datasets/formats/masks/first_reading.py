"""Masks as the first release read them, for its runs: each value in a PNG or TIFF is an object."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli.config.data import DataConfig
from detcli.datasets.folder import Folder
from detcli.datasets.formats.masks.values import bitmaps_by_value
from detcli.datasets.formats.pairing import Pair, by_folder, read_pairs, with_unlabelled
from detcli.datasets.namesakes import MASK_FOLDER, stem_of
from detcli.datasets.problems import Problems
from detcli.datasets.records import UNNAMED_CLASS, ImageRecord, Labels, ObjectRecord, Splits
from detcli.datasets.splits import role_of
from detcli.media.images import image_bytes, opened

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
    read = partial(_read_file, max_pixels=config.max_pixels)

    def read_split(group: list[Pair]) -> Labels:
        return Labels(read_pairs(folder, group, read, problems), [UNNAMED_CLASS])

    groups = by_folder(folder, with_unlabelled(folder, pairs))
    return {name: partial(read_split, group) for name, group in groups.items()}


def _read_file(file: Path, max_pixels: int) -> ImageRecord:
    with opened(image_bytes(file), file, max_pixels) as image:
        values: NDArray[Any] = np.asarray(
            image.convert("RGB") if len(image.getbands()) > 1 else image
        )
        has_palette = image.mode == "P"
    if values.ndim == 3:
        values = values @ np.array([1 << 16, 1 << 8, 1], np.int32)
    by_value = {value: mask for value, mask in bitmaps_by_value(values.astype(float)) if value}
    bitmaps = list(by_value.values())
    if has_palette and 1 < len(bitmaps) < _VOID and _VOID in by_value:
        bitmaps.pop()
    objects = [ObjectRecord(UNNAMED_CLASS, mask=bitmap) for bitmap in bitmaps]
    return ImageRecord(file, file.stem, objects, (values.shape[0], values.shape[1]))
