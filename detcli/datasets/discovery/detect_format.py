"""Telling a dataset's format from its files."""

from pathlib import Path

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems
from detcli.datasets.discovery.archives import extract_if_archive
from detcli.datasets.discovery.folder import DatasetFolder, DiscoveredDataset
from detcli.datasets.discovery.unfinished import check_finished
from detcli.datasets.formats import voc_masks, yolo_layout
from detcli.datasets.formats.masks import layout
from detcli.datasets.formats.registry import FORMATS
from detcli.datasets.formats.unsupported import UNSUPPORTED, UnsupportedFormat
from detcli.errors import UsageError

FilesByFormat = dict[str, list[Path]]
UnsupportedFiles = dict[UnsupportedFormat, Path]  # an example of each


def discover(path: Path, config: DataConfig, problems: Problems) -> DiscoveredDataset:
    """Find a dataset's format and label files. Labels in any other format get a warning."""
    image_root = config.images and extract_if_archive(config.images)
    folder = DatasetFolder(extract_if_archive(path), image_root)
    check_finished(folder, problems)
    folder, found, unsupported = _find_label_files(folder)
    format = _choose_format(folder.path, config.format, found, unsupported)

    masks = found["masks"] if format == "masks" else []
    if format == "voc":
        masks = voc_masks.select(folder, found.get("masks", []))
    if masks:
        by_products = filter(layout.is_by_product, folder.images)
        folder = folder.without_images({*map(str, masks), *by_products})

    # A photo's name may end like a mask's, but hardly a PNG's.
    others = sorted(set(found.get("masks", [])).difference(masks))
    unused_masks = tuple(file for file in others if file.suffix.lower() in layout.LOSSLESS)
    dataset = DiscoveredDataset(format, folder, tuple(found[format]), tuple(masks), unused_masks)
    if config.format == "auto":
        _warn_of_unused(dataset, found, unsupported, problems)
    return dataset


def _find_label_files(
    folder: DatasetFolder,
) -> tuple[DatasetFolder, FilesByFormat, UnsupportedFiles]:
    """Ask every format for its files. The folder returned hides those of the strict ones."""
    found, unsupported = {}, {}
    # The common formats take any file that is named after an image, so they are asked last.
    for format in FORMATS.values():
        if format.tier == "niche" and (files := format.find(folder)):
            found[format.name] = files
            folder = folder.without_label_files(files)
    for other in UNSUPPORTED:
        if files := other.find(folder):
            unsupported[other] = files[0]
            folder = folder.without_label_files(files)
    for format in FORMATS.values():
        if format.tier != "niche" and (files := format.find(folder)):
            found[format.name] = files
    if "masks" in found and not yolo_layout.label_files(folder):
        found.pop("yolo", None)  # A data.yaml with no rows beside it only names the masks' classes.
    return folder, found, unsupported


def _choose_format(
    path: Path, wanted: str, found: FilesByFormat, unsupported: UnsupportedFiles
) -> str:
    """Return the `wanted` format or, for `auto`, the only one of the best tier."""
    if wanted in found:
        return wanted
    if found and wanted != "auto":
        raise UsageError(
            f"{path} holds no labels in the format {wanted}, but in {' and '.join(found)}. "
            "Correct data.format."
        )
    for tier in ("common", "niche") if unsupported else ("common", "niche", "masks"):
        names = [name for name in found if FORMATS[name].tier == tier]
        if len(names) > 1:
            examples = " and ".join(f"{name} ({found[name][0]})" for name in names)
            raise UsageError(
                f"{path} holds labels in several formats: {examples}. "
                f"Pick one, as in --set data.format={names[0]}."
            )
        if names:
            return names[0]
    if unsupported:
        other, file = next(iter(unsupported.items()))
        raise UsageError(f"{file} is in {other.name}, which detcli does not read. {other.remedy}")
    raise UsageError(
        f"{path} holds no labels in a known format ({', '.join(FORMATS)}). "
        "Name the folder that the labelling tool exported, or its annotation file."
    )


def _warn_of_unused(
    dataset: DiscoveredDataset,
    found: FilesByFormat,
    unsupported: UnsupportedFiles,
    problems: Problems,
) -> None:
    for name, files in (found | {"masks": list(dataset.unused_masks)}).items():
        if files and name != dataset.format:
            message = (
                f"holds labels in the format {name}, which were not used, as those in "
                f"{dataset.format} were. To use these instead, pass --set data.format={name}."
            )
            problems.warn("unused-labels", files[0], message)
    for other, file in unsupported.items():
        message = f"is in {other.name}, and was not used. {other.remedy}"
        problems.warn("unused-labels", file, message)
