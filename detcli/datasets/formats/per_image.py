"""Reading the formats with a label file for each image: pairing the two, and splitting."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from detcli.datasets.checks.problems import Problems
from detcli.datasets.discovery.folder import DatasetFolder, is_image
from detcli.datasets.discovery.image_lookup import parts_of, stem_of
from detcli.datasets.discovery.layout import group_by_split
from detcli.datasets.records import ImageRecord, add_once
from detcli.datasets.splits.names import UNSPLIT, role_of
from detcli.errors import FileError, join_names
from detcli.io.text import read_lines
from detcli.runtime.progress import with_progress

ReadFile = Callable[[Path], ImageRecord]


class Pair(NamedTuple):
    """A label file and its image. One of the two may be missing."""

    label_file: Path | None
    image: str | None


def pair_with_images(folder: DatasetFolder, label_files: Iterable[Path]) -> list[Pair]:
    """Pair each label file with the image of its name, and add unlabelled images beside those."""
    pairs = []
    for file in label_files:
        # `photo.jpg.xml` is a name that some tools give.
        stem = folder.resolve_stem(stem_of(file)) or stem_of(file.stem)
        try:
            pairs.append(Pair(file, folder.closest_image(stem, file)))
        except FileError:  # The name inside the file may settle it; if not, reading it says so.
            pairs.append(Pair(file, None))
    if folder.path.is_file() and len(pairs) == 1:
        return pairs
    return add_unlabelled(folder, pairs)


def add_unlabelled(folder: DatasetFolder, pairs: list[Pair]) -> list[Pair]:
    """Add a pair for each image without labels that lies beside a labelled one."""
    labelled = {image for _, image in pairs if image}
    places = {Path(image).parent for image in labelled}
    unlabelled = (image for image in folder.images if image not in labelled)
    return pairs + [Pair(None, image) for image in unlabelled if Path(image).parent in places]


def split_pairs(
    folder: DatasetFolder, pairs: list[Pair], problems: Problems, tasks: Iterable[str] = ()
) -> dict[str, list[Pair]]:
    """Split by VOC's lists for the first of `tasks` that has any, or else by folders' names."""
    for task in tasks:
        if listed := _split_by_image_sets(folder, pairs, task, problems):
            return listed
    return split_by_folders(folder, pairs)


def split_by_folders(folder: DatasetFolder, pairs: list[Pair]) -> dict[str, list[Pair]]:
    return group_by_split(
        pairs,
        lambda pair: folder.folders_of(pair.image) if pair.image else None,
        lambda pair: folder.folders_of(pair.label_file) if pair.label_file else None,
    )


def read_pairs(
    folder: DatasetFolder, pairs: list[Pair], read: ReadFile, problems: Problems
) -> list[ImageRecord]:
    """Parse the label files. An image that has none gets a record with no objects."""
    records: dict[str, ImageRecord] = {}
    failed = set()
    for label_file, image in with_progress(pairs, "Reading labels", len(pairs)):
        if label_file is None:
            continue
        failed.add(image)
        with problems.reading(label_file):
            record = read(label_file)
            record.path = (
                image
                or folder.find_image(record.name, label_file)
                or folder.closest_image(stem_of(label_file), label_file)
                or record.path
            )
            add_once(records, record.path or str(label_file), record)
    seen = {Path(image).with_suffix("") for image in [*records, *filter(None, failed)]}
    for _, image in pairs:
        if image and Path(image).with_suffix("") not in seen:
            records[image] = ImageRecord(None, image, path=image)
    return [records[key] for key in sorted(records)]


def unlisted_pairs(
    folder: DatasetFolder,
    pairs: list[Pair],
    splits: Iterable[list[Pair]],
    problems: Problems,
    reserved: Collection[str] = (),
) -> list[Pair]:
    """Find the labelled images that no split lists, to train on, and warn of any that may not be.

    Those are the ones in a folder for validation or testing, those whose stem is `reserved`, and
    all of them if the user named one file of the folder as the dataset.
    """
    listed = {pair for split in splits for pair in split}
    if all(pair in listed for pair in pairs if pair.label_file):
        return []
    usable, left_out = [], []
    for split, group in split_by_folders(folder, pairs).items():
        is_usable = folder.path.is_dir() and role_of(split) not in ("val", "test")
        for pair in group:
            if not pair.label_file or pair in listed:
                continue
            if is_usable and pair.image and stem_of(pair.image) not in reserved:
                usable.append(pair)
            else:
                left_out.append(pair.label_file)
    if left_out:
        message = (
            f"{len(left_out)} labelled images are in no split's list and are left out "
            f"({join_names((file.name for file in left_out), 3)}). Add them to a list to use them."
        )
        problems.warn("unlisted-images", left_out[0].parent, message)
    return usable


def _split_by_image_sets(
    folder: DatasetFolder, pairs: list[Pair], task: str, problems: Problems
) -> dict[str, list[Pair]]:
    """Split by VOC's lists of names, in ImageSets/TASK. With no lists there are no splits."""
    lists = [
        file
        for file in folder.files(".txt")
        if parts_of(str(file.parent))[-2:] == ["imagesets", task]
        or (file.parent.name.lower() in ("imagesets", folder.root.name) and role_of(file.stem))
    ]
    names = {file.stem for file in lists}
    by_stem = defaultdict(list)
    for pair in pairs:
        for stem in {stem_of(file) for file in pair if file}:
            by_stem[stem].append(pair)
    groups: dict[str, list[Pair]] = defaultdict(list)
    for file in lists if folder.path.is_dir() else []:
        if "_" in file.stem and file.stem.rpartition("_")[2] in names:
            continue  # `cat_train.txt` is for classification.
        # VOCdevkit holds a folder for each year, each with lists of its own.
        home = next((p.parent for p in file.parents if p.name.lower() == "imagesets"), file.parent)
        for line in dict.fromkeys(read_lines(file)):
            found = by_stem.get(_listed_stem(line)) or by_stem.get(_listed_stem(line.split()[0]))
            if not found:
                message = f"lists {line}, which has no image and no labels. Remove the line."
                problems.warn("unknown-listed-image", file, message)
                continue
            near = [p for p in found if Path(p.label_file or p.image or "").is_relative_to(home)]
            groups[file.stem.lower()] += near or found
    if groups:
        reserved = _stems_of_other_tasks(folder, lists)
        if unlisted := unlisted_pairs(folder, pairs, groups.values(), problems, reserved):
            groups[UNSPLIT] += unlisted
    return groups


def _stems_of_other_tasks(folder: DatasetFolder, used: list[Path]) -> set[str]:
    """The VOC download also lists images for other tasks, such as Action, and labels those less."""
    tasks = {file.parent for file in used}
    files = [f for f in folder.files(".txt") if f.parent.parent.name.lower() == "imagesets"]
    lines = (line for file in files if file.parent not in tasks for line in read_lines(file))
    return {_listed_stem(line.split()[0]) for line in lines}


def _listed_stem(line: str) -> str:
    return stem_of(line) if is_image(line) else parts_of(line)[-1]
