"""`data convert` and `data merge`: a repaired copy of datasets, in a format of choice."""

from pathlib import Path
from typing import NamedTuple

from detcli.config.data import DataConfig
from detcli.datasets.checks.consistency import all_classes, check_across_splits, check_class_map
from detcli.datasets.checks.problems import Problems
from detcli.datasets.convert import convert
from detcli.datasets.dataset import Dataset
from detcli.datasets.formats.registry import WRITERS
from detcli.datasets.merging import JoinedReader
from detcli.datasets.reader import read_dataset
from detcli.datasets.splits.drafts import DRAFTS_FILE, lines_of_untouched
from detcli.outputs.folder import OutputFolder
from detcli.outputs.overwrite_guard import Inputs, claim_folder


class DatasetCopy(NamedTuple):
    splits: dict[str, Dataset]
    how_to_open: str  # in its labelling tool, if the format has one


def copy_datasets(
    config: DataConfig, out: Path, format: str, force: bool, merge: bool = False
) -> DatasetCopy:
    """Write the first of `config.paths` to `out`, or with `merge` all."""
    writes = (*WRITERS[format].FILES, DRAFTS_FILE)
    folder = claim_folder(out, "dataset", writes, Inputs.of_data(config), force)
    splits = _read_merged(config, out) if merge else read_dataset(config.paths[0], config)
    with folder.all_or_nothing():
        writer = WRITERS[format](folder, all_classes(splits))
        convert(splits, writer)
        record_drafts(folder, splits, config)
    return DatasetCopy(splits, writer.how_to_open())


def record_drafts(copy: OutputFolder, splits: dict[str, Dataset], config: DataConfig) -> None:
    """Note in a copy which of its photos are still a model's untouched drafts."""
    if lines := [line for split in splits.values() for line in lines_of_untouched(split, config)]:
        copy.write(DRAFTS_FILE, "".join(lines))


def _read_merged(config: DataConfig, out: Path) -> dict[str, Dataset]:
    problems = Problems()
    reader = JoinedReader(config, problems)
    reader.check_unused_photos()
    check_class_map(reader.written_names, config, reader.path, problems)
    check_across_splits(reader.joined, out, problems)
    problems.report()
    return reader.joined
