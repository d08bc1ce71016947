"""Reading the formats in which one label file lists many images."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from detcli.datasets.checks.problems import Problems
from detcli.datasets.discovery.folder import DiscoveredDataset
from detcli.datasets.discovery.image_lookup import parts_of
from detcli.datasets.discovery.layout import group_by_split
from detcli.datasets.records import ImageRecord, Labels, Splits, add_once
from detcli.datasets.splits.names import UNSPLIT

# These formats show what they are within so many bytes.
HEAD_BYTES = 1 << 16


def read_multi_image_files(
    source: DiscoveredDataset, read: Callable[[Path], Iterable[ImageRecord]], problems: Problems
) -> Splits:
    """Parse each label file, and split as it says, or by its path, or by each image's folder."""
    entries: list[tuple[Path, ImageRecord]] = []
    for file in source.label_files:
        with problems.reading(file):
            entries += [(file, record) for record in read(file)]
    places = {file: [*source.folder.folders_of(file), file.stem] for file in source.label_files}
    groups = group_by_split(
        entries,
        lambda entry: [entry[1].split] if entry[1].split else None,
        lambda entry: places[entry[0]],
        lambda entry: parts_of(entry[1].name)[:-1],
    )

    def read_split(group: list[tuple[Path, ImageRecord]]) -> Labels:
        by_image: dict[str, ImageRecord] = {}
        # An image that waits in one export may have been labelled in a later one.
        for file, record in sorted(group, key=lambda entry: entry[1].is_waiting):
            with problems.reading(file):
                record.path = source.folder.find_image(record.name, file)
                if not record.is_waiting or (record.path or record.name) not in by_image:
                    add_once(by_image, record.path or record.name, record)
        return Labels(list(by_image.values()))

    labelled = {name: own for name, own in groups.items() if not all(r.is_waiting for _, r in own)}
    groups = labelled or groups or {UNSPLIT: []}
    return {name: partial(read_split, group) for name, group in groups.items()}
