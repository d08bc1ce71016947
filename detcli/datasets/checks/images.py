"""Finds and opens each image of a split, and settles the frame that its labels were drawn in."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems
from detcli.datasets.discovery.folder import DatasetFolder
from detcli.datasets.records import ImageRecord
from detcli.errors import FileError
from detcli.media.images import ImageInfo, inspect_image
from detcli.runtime.progress import tracked
from detcli.runtime.threads import usable_cores

ImageUse = Literal["check", "find", "ignore"]


class CheckedImage(NamedTuple):
    """An image that can be used, with its true size in the frame of its labels."""

    record: ImageRecord
    size: tuple[int, int]
    upright: bool = True
    digest: int = 0


def check_images(
    records: list[ImageRecord],
    folder: DatasetFolder,
    config: DataConfig,
    problems: Problems,
    images: ImageUse,
) -> list[CheckedImage]:
    """Unless `images` are to be checked, a declared size is believed and no file is needed."""
    believed = [images != "check" and not config.rescale_labels and r.size for r in records]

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

    to_open = [record for record, size in zip(records, believed, strict=True) if not size]
    checked_images = []
    pool = ThreadPoolExecutor(usable_cores())
    try:
        results = tracked(pool.map(inspect, to_open), "Checking images", len(to_open))
        for record, size in zip(records, believed, strict=True):
            if size:
                if images == "find" and not record.path:
                    record.path = folder.find_image(record.name, record.label_file or folder.path)
                checked_images.append(CheckedImage(record, size))
            elif isinstance(facts := next(results), FileError):
                _report_bad_image(facts, config, problems)
            elif checked := _check_size(record, facts, config, problems):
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
    record: ImageRecord, facts: ImageInfo, config: DataConfig, problems: Problems
) -> CheckedImage | None:
    path = record.path or record.name
    if facts.pages > 1:
        problems.warn("several-pages", path, f"has {facts.pages} pages; only the first is used.")
    upright = config.exif == "upright"
    if record.is_drawn_upright and record.size == facts.stored_size != facts.upright_size:
        _declare_upright(record, facts.upright_size)
    if facts.stored_size != facts.upright_size and record.size in (
        facts.stored_size,
        facts.upright_size,
    ):
        upright = record.size == facts.upright_size
        if not upright:
            message = "was labelled without its EXIF rotation, so it is used as it is stored."
            problems.warn("labels-on-raw-frame", path, message)
    size = facts.upright_size if upright else facts.stored_size
    if record.size and record.size != size:
        sizes = (
            f"is {size[1]}x{size[0]}, but {record.label_file} declares "
            f"{record.size[1]}x{record.size[0]}."
        )
        if not config.rescale_labels:
            remedy = "If it was resized after labelling, pass --set data.rescale_labels=true."
            problems.fail("size-mismatch", path, f"{sizes} {remedy}")
            return None
        problems.warn("labels-rescaled", path, f"{sizes} The labels were rescaled.")
    return CheckedImage(record, size, upright, facts.digest)


def _declare_upright(record: ImageRecord, size: tuple[int, int]) -> None:
    """Label Studio's boxes are right, but it scaled its polygons by the sides that it declared."""
    (height, width), record.size = size, size
    for entry in record.objects:
        if isinstance(entry.mask, list):
            factors = (width / height, height / width)
            entry.mask = [[v * factors[i % 2] for i, v in enumerate(ring)] for ring in entry.mask]
            entry.box = None
