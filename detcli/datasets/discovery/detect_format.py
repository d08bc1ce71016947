"""Telling a dataset's format from its files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems
from detcli.datasets.discovery.folder import DatasetFolder
from detcli.datasets.formats import (
    coco,
    createml,
    csv_boxes,
    cvat,
    kitti_dota_visdrone,
    label_studio,
    labelme,
    via,
    voc,
    voc_masks,
    yolo,
    yolo_layout,
)
from detcli.datasets.formats.masks import layout
from detcli.datasets.formats.masks import reader as masks
from detcli.datasets.formats.unsupported import FOREIGN
from detcli.datasets.records import Splits
from detcli.errors import UsageError


class Format(Protocol):
    """What a module under `formats/` offers."""

    def find(self, folder: DatasetFolder) -> list[Path]:
        """The folder's label files: none, if it is not in this format."""

    def splits(
        self, folder: DatasetFolder, files: list[Path], config: DataConfig, problems: Problems
    ) -> Splits:
        """For each split, a function that parses it."""


_COMMON: dict[str, Format] = {
    "coco": coco,
    "voc": voc,
    "yolo": yolo,
    "labelme": labelme,
    "cvat": cvat,
}
# People convert these to a common format and keep both, so the common one is then read.
_OTHER: dict[str, Format] = {
    "via": via,
    "label-studio": label_studio,
    "createml": createml,
    "csv": csv_boxes,
    "kitti": kitti_dota_visdrone.KITTI,
    "dota": kitti_dota_visdrone.DOTA,
    "visdrone": kitti_dota_visdrone.VISDRONE,
}
FORMATS: dict[str, Format] = {**_COMMON, **_OTHER, "masks": masks}


def detect(folder: DatasetFolder, config: DataConfig, problems: Problems) -> tuple[str, list[Path]]:
    """The format to read, with its label files. Labels in any other get a warning."""
    found, foreign = dict[str, list[Path]](), dict[str, tuple[Path, str]]()
    # The common formats take any file that is named after an image, so they are asked last.
    for name, format in _OTHER.items():
        found[name] = format.find(folder)
        folder.claimed.update(found[name])
    for each in FOREIGN:
        if files := each.find(folder):
            foreign[each.name] = (files[0], each.remedy)
            folder.claimed.update(files)
    for name in (*_COMMON, "masks"):
        found[name] = FORMATS[name].find(folder)
    if found["masks"] and not yolo_layout.label_files(folder):
        del found["yolo"]  # A data.yaml with no rows beside it only names the masks' classes.
    found = {name: files for name, files in found.items() if files}

    # Other formats ship pictures of their masks too, so those are the last resort.
    ranks: list[Iterable[str]] = [[config.format]]
    if config.format == "auto":
        ranks = [_COMMON, _OTHER, () if foreign else ["masks"]]
    best = next(filter(None, ([name for name in rank if name in found] for rank in ranks)), [])
    if not best:
        raise UsageError(_why_none(folder, config, found, foreign))
    if len(best) > 1:
        examples = " and ".join(f"{name} ({found[name][0]})" for name in best)
        raise UsageError(
            f"{folder.path} holds labels in several formats: {examples}. "
            f"Pick one, as in --set data.format={best[0]}."
        )
    if config.format == "auto":
        _warn_of_unused(best[0], found, foreign, problems)
    return best[0], found[best[0]]


def _why_none(
    folder: DatasetFolder,
    config: DataConfig,
    found: dict[str, list[Path]],
    foreign: dict[str, tuple[Path, str]],
) -> str:
    if found and config.format != "auto":
        return (
            f"{folder.path} holds no labels in the format {config.format}, but in "
            f"{' and '.join(found)}. Correct data.format."
        )
    if foreign:
        name, (file, remedy) = next(iter(foreign.items()))
        return f"{file} is in {name}, which detcli does not read. {remedy}"
    return (
        f"{folder.path} holds no labels in a known format ({', '.join(FORMATS)}). "
        "Name the folder that the labelling tool exported, or its annotation file."
    )


def _warn_of_unused(
    chosen: str,
    found: dict[str, list[Path]],
    foreign: dict[str, tuple[Path, str]],
    problems: Problems,
) -> None:
    for name, files in found.items():
        if name == "masks":  # A photo's name may end like a mask's, but hardly a PNG's.
            files = [file for file in files if file.suffix.lower() in layout.LOSSLESS]
            has_joined = chosen == "voc" and any("SegmentationObject" in f.parts for f in files)
            files = [f for f in files if not (has_joined and voc_masks.FOLDERS & set(f.parts))]
        if files and name != chosen:
            message = (
                f"holds labels in the format {name}, which were not used, as those in {chosen} "
                f"were. To use these instead, pass --set data.format={name}."
            )
            problems.warn("unused-labels", files[0], message)
    for name, (file, remedy) in foreign.items():
        problems.warn("unused-labels", file, f"is in {name}, and was not used. {remedy}")
