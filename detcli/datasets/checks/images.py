"""Finds and opens each image of a split, and settles the frame that its labels were drawn in."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems
from detcli.datasets.discovery.folder import DatasetFolder
from detcli.datasets.records import ImageRecord
from detcli.errors import FileError
from detcli.media.inspection import ImageInfo, inspect_image
from detcli.runtime.progress import with_progress
from detcli.runtime.threads import usable_cores

ImageUse = Literal["check", "find", "ignore"]


class CheckedImage(NamedTuple):
    """An image that can be used, with its true size in the frame of its labels."""

    record: ImageRecord
    size: tuple[int, int]
    upright: bool = True
    info: ImageInfo | None = None  # if it was opened


def check_images(
    records: list[ImageRecord],
    folder: DatasetFolder,
    config: DataConfig,
    problems: Problems,
    images: ImageUse,
) -> list[CheckedImage]:
    """Open and measure each image. Unless `images` is `check`, a declared size is trusted."""
    trusted = [images != "check" and not config.rescale_labels and r.size for r in records]

    def inspect(record: ImageRecord) -> ImageInfo | FileError:
        label_file = record.label_file or folder.path
        try:
            record.path = record.path or folder.find_image(record.name, label_file)
            if record.path is None:
                cause = f"its image {record.name} is missing. Restore it, or pass --images DIR."
                raise FileError(label_file, cause, "missing-image")
            return inspect_image(Path(record.path), config.max_pixels)
        except FileError as error:
            return error

    to_open = [record for record, size in zip(records, trusted, strict=True) if not size]
    checked_images = []
    pool = ThreadPoolExecutor(usable_cores())
    try:
        results = with_progress(pool.map(inspect, to_open), "Checking images", len(to_open))
        for record, size in zip(records, trusted, strict=True):
            if size:
                if images == "find" and not record.path:
                    record.path = folder.find_image(record.name, record.label_file or folder.path)
                checked_images.append(CheckedImage(record, size))
                continue
            info = next(results)
            if isinstance(info, FileError):
                _report_bad_image(info, config, problems)
            elif checked := _check_size(record, info, config, problems):
                checked_images.append(checked)
    finally:
        pool.shutdown(cancel_futures=True)
    return checked_images


def _report_bad_image(error: FileError, config: DataConfig, problems: Problems) -> None:
    if config.skip_bad_images:
        problems.warn(error.code, error.file, f"{error.cause} It was skipped.")
    else:
        remedy = "To go on without it, pass --set data.skip_bad_images=true."
        problems.fail(error.code, error.file, f"{error.cause} {remedy}")


def _check_size(
    record: ImageRecord, info: ImageInfo, config: DataConfig, problems: Problems
) -> CheckedImage | None:
    path = record.path or record.name
    if info.frames > 1:
        message = (
            f"is a stack of {info.frames} images, and its labels are taken to be for the first. If "
            "they are for a TIFF's maximum projection, pass --set model.input.projection=max."
        )
        problems.warn("several-pages", path, message)
    if info.has_unnamed_channels:
        message = (
            f"has {info.channel_count} pages, and does not say of what. Training takes them for "
            "channels. If they are slices, pass --set model.input.projection=max."
        )
        problems.warn("several-pages", path, message)
    upright = config.exif == "upright"
    if record.is_drawn_upright and record.size == info.stored_size != info.upright_size:
        _fix_label_studio_size(record, info.upright_size)
    is_turned = info.stored_size != info.upright_size
    if is_turned and record.size in (info.stored_size, info.upright_size):
        upright = record.size == info.upright_size
        if not upright:
            message = "was labelled without its EXIF rotation, so it is used as it is stored."
            problems.warn("labels-on-raw-frame", path, message)
    size = info.upright_size if upright else info.stored_size
    if record.size and record.size != size:
        height, width = record.size
        sizes = f"is {size[1]}x{size[0]}, but {record.label_file} declares {width}x{height}."
        if not config.rescale_labels:
            remedy = "If it was resized after labelling, pass --set data.rescale_labels=true."
            problems.fail("size-mismatch", path, f"{sizes} {remedy}")
            return None
        problems.warn("labels-rescaled", path, f"{sizes} The labels were rescaled.")
    return CheckedImage(record, size, upright, info)


def _fix_label_studio_size(record: ImageRecord, size: tuple[int, int]) -> None:
    """Set the upright size, and rescale the polygons, which Label Studio scaled by the other."""
    height, width = record.size = size
    for entry in record.objects:
        if isinstance(entry.mask, list):
            factors = (width / height, height / width)
            entry.mask = [[v * factors[i % 2] for i, v in enumerate(ring)] for ring in entry.mask]
            entry.box = None
