"""ImageJ and Fiji: a ROI set, or a single ROI, for each image."""

import re
import struct
import zipfile
import zlib
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems, parsing
from detcli.datasets.discovery.folder import DatasetFolder, DiscoveredDataset
from detcli.datasets.discovery.image_lookup import stem_of
from detcli.datasets.formats.per_image import Pair, add_unlabelled, read_pairs, split_by_folders
from detcli.datasets.formats.shapes import ellipse, warn_of_skipped
from detcli.datasets.records import UNNAMED_CLASS, ImageRecord, Labels, ObjectRecord, Splits
from detcli.errors import FileError
from detcli.io.text import read_bytes
from detcli.structures.mask_to_polygons import join_rings

if TYPE_CHECKING:
    from roifile import ImagejRoi

CLASS_KEY = "class"  # among a ROI's properties
_ROI_WORD = re.compile(r"[_. -]*(?<![a-z])roi(s|set)?(?![a-z])[_. -]*")
# ImageJ's own names are numbers. A person's are a word and perhaps a number, as in `cell-12`.
_NAMED = re.compile(r"((?!roi\b)[^\W\d]{3}\D*?)[-_ ]*\d*", re.IGNORECASE)
_LARGEST_ROI = 1 << 26  # in bytes


def find(folder: DatasetFolder) -> list[Path]:
    files = [folder.path] if folder.path.is_file() else folder.files(".roi", ".zip")
    return [file for file in files if _holds_rois(file)]


def _holds_rois(file: Path) -> bool:
    if file.suffix.lower() != ".zip":
        return file.suffix.lower() == ".roi"
    is_named_so = bool(_ROI_WORD.search(stem_of(file)))
    try:
        with zipfile.ZipFile(file) as archive:
            names = [name for name in archive.namelist() if _is_own_file(name)]
    except (OSError, zipfile.BadZipFile):  # Reading it says what is wrong.
        return is_named_so
    return all(name.lower().endswith(".roi") for name in names) if names else is_named_so


def _is_own_file(name: str) -> bool:
    return not name.endswith("/") and not Path(name).name.startswith(".")


def read_splits(source: DiscoveredDataset, config: DataConfig, problems: Problems) -> Splits:
    folder = source.folder
    read = partial(_read_file, config=config, problems=problems)
    pairs = [Pair(file, _image_of(folder, file)) for file in source.label_files]
    groups = split_by_folders(folder, add_unlabelled(folder, pairs))

    def read_split(own: list[Pair]) -> Labels:
        return Labels(read_pairs(folder, own, read, problems))

    return {name: partial(read_split, own) for name, own in groups.items()}


def _image_of(folder: DatasetFolder, file: Path) -> str | None:
    """`a.zip` and `a_RoiSet.zip` are for `a.tif`, and `RoiSet.zip` for the image beside it."""
    bare = _ROI_WORD.sub("", stem_of(file))
    for stem in filter(folder.has_stem, (stem_of(file), bare, stem_of(bare) if bare else "")):
        return folder.closest_image(stem, file)
    beside = [] if bare else [image for image in folder.images if Path(image).parent == file.parent]
    return beside[0] if len(beside) == 1 else None


def _read_file(file: Path, config: DataConfig, problems: Problems) -> ImageRecord:
    from roifile import ImagejRoi

    objects, skipped = [], Counter[str]()
    for name, content in _rois_in(file):
        with parsing(file, f"the ROI {name}"):
            try:
                roi = ImagejRoi.frombytes(content)
            except (struct.error, NotImplementedError, RuntimeError) as error:
                raise ValueError(error) from error
            if record := _read_roi(
                roi, UNNAMED_CLASS if config.class_field is None else _class_of(roi)
            ):
                objects.append(record)
            else:
                skipped[roi.roitype.name.lower()] += 1
    warn_of_skipped(skipped, file, problems)
    return ImageRecord(file, _ROI_WORD.sub("", stem_of(file)) or file.stem, objects)


def _rois_in(file: Path) -> list[tuple[str, bytes]]:
    if file.suffix.lower() == ".roi":
        return [(file.name, read_bytes(file))]
    rois = []
    try:
        with zipfile.ZipFile(file) as archive:
            for name in filter(_is_own_file, archive.namelist()):
                with archive.open(name) as member:
                    rois.append((name, member.read(_LARGEST_ROI)))
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        cause = f"is damaged ({error}). Save the ROI set again."
        raise FileError(file, cause, "malformed-labels") from error
    return rois


def _class_of(roi: "ImagejRoi") -> str:
    """A ROI that was renamed in ImageJ keeps its properties, so its name comes first."""
    stated = re.search(rf"^{CLASS_KEY}: (.*)$", roi.props, re.MULTILINE)
    if stated and re.fullmatch(rf"{re.escape(stated[1])}-\d+", roi.name):
        return stated[1]
    named = _NAMED.fullmatch(roi.name)
    if named and named[1].lower() != "roi":
        return named[1]
    return stated[1] if stated else f"group {roi.group}" if roi.group else UNNAMED_CLASS


def _read_roi(roi: "ImagejRoi", name: str) -> ObjectRecord | None:
    from roifile import ROI_SUBTYPE, ROI_TYPE

    if roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE):
        return None
    if roi.composite or roi.roitype in (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED):
        # Single precision can tip a pixel whose centre lies on an edge, and rounding undoes that.
        first, *others = (np.asarray(own, float).round(4) for own in roi.coordinates(multi=True))
        return ObjectRecord(name, mask=[join_rings(first, others).ravel().tolist()])
    x, y, width, height = roi.xd, roi.yd, roi.widthd, roi.heightd
    if not roi.subpixelrect:
        x, y, width, height = roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top
    if roi.roitype == ROI_TYPE.RECT:
        return ObjectRecord(name, box=(x, y, x + width, y + height))
    if roi.roitype == ROI_TYPE.OVAL:
        return ObjectRecord(
            name, mask=[ellipse(x + width / 2, y + height / 2, width / 2, height / 2)]
        )
    return None
