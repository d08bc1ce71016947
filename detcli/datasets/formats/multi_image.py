"""Reading the formats in which one label file lists many images."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from detcli.datasets.checks.problems import Problems
from detcli.datasets.discovery.folder import DiscoveredDataset
from detcli.datasets.discovery.image_lookup import parts_of
from detcli.datasets.records import ImageRecord, Labels, Splits, add_once
from detcli.datasets.splits.names import UNSPLIT, split_in

# These formats show what they are within so many bytes.
HEAD_BYTES = 1 << 16


def read_multi_image_files(
    source: DiscoveredDataset, read: Callable[[Path], Iterable[ImageRecord]], problems: Problems
) -> Splits:
    """Parse each label file, and split by its path, or else by each image's own folder."""
    groups: dict[str, list[ImageRecord]] = defaultdict(list)
    for file in source.label_files:
        own_split = split_in([*source.folder.folders_of(file), file.stem])
        with problems.reading(file):
            for record in list(read(file)):
                groups[own_split or split_in(parts_of(record.name)[:-1]) or UNSPLIT].append(record)

    def read_split(records: list[ImageRecord]) -> Labels:
        by_image: dict[str, ImageRecord] = {}
        for record in records:
            assert record.label_file
            with problems.reading(record.label_file):
                record.path = source.folder.find_image(record.name, record.label_file)
                add_once(by_image, record.path or record.name, record)
        return Labels(list(by_image.values()))

    groups = groups or {UNSPLIT: []}
    return {name: partial(read_split, records) for name, records in groups.items()}
