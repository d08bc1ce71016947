"""What the formats that list many images in one file share: grouping those images into splits."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from detcli.datasets.checks.problems import Problems
from detcli.datasets.discovery.folder import DatasetFolder
from detcli.datasets.discovery.image_lookup import parts_of
from detcli.datasets.records import ImageRecord, Labels, Splits
from detcli.datasets.splits.names import UNSPLIT, split_in
from detcli.errors import FileError

# These formats show what they are within so many bytes.
HEAD_BYTES = 1 << 16


def splits_of(
    folder: DatasetFolder,
    files: list[Path],
    read: Callable[[Path], Iterable[ImageRecord]],
    problems: Problems,
) -> Splits:
    """A label file's place or name gives the split, or else each image's own folder does."""
    groups: dict[str, list[ImageRecord]] = defaultdict(list)
    for file in files:
        own_split = split_in([*folder.folders_of(file), file.stem])
        with problems.reading(file):
            for record in list(read(file)):
                groups[own_split or split_in(parts_of(record.name)[:-1]) or UNSPLIT].append(record)

    def read_split(records: list[ImageRecord]) -> Labels:
        by_image: dict[str, ImageRecord] = {}
        for record in records:
            assert record.label_file
            with problems.reading(record.label_file):
                record.path = folder.find_image(record.name, record.label_file)
                first = by_image.setdefault(record.path or record.name, record)
                if first.objects != record.objects:
                    cause = (
                        f"and {first.label_file} label {record.name} twice, and differ. Keep one."
                    )
                    raise FileError(record.label_file, cause, "conflicting-labels")
        return Labels(list(by_image.values()))

    return {
        name: partial(read_split, records) for name, records in (groups or {UNSPLIT: []}).items()
    }
