"""`data convert` and `data merge`: a repaired copy of datasets, in a format of choice."""

from pathlib import Path

from detcli.config.data import DataConfig
from detcli.datasets.checks.consistency import all_classes, check_across_splits, check_class_map
from detcli.datasets.checks.problems import Problems
from detcli.datasets.convert import convert
from detcli.datasets.dataset import Dataset
from detcli.datasets.formats.registry import WRITERS
from detcli.datasets.merging import JoinedReader
from detcli.datasets.reader import read_dataset
from detcli.outputs.overwrite_guard import Inputs, claim_folder


def copy_datasets(
    config: DataConfig, out: Path, format: str, force: bool, merge: bool = False
) -> dict[str, Dataset]:
    """Write the first of `config.paths` to `out`, or with `merge` all. Return the splits."""
    writer = WRITERS[format]
    folder = claim_folder(out, "dataset", writer.FILES, Inputs.of_data(config), force)
    splits = _read_merged(config, out) if merge else read_dataset(config.paths[0], config)
    with folder.all_or_nothing():
        convert(splits, writer(folder, all_classes(splits)))
    return splits


def _read_merged(config: DataConfig, out: Path) -> dict[str, Dataset]:
    problems = Problems()
    reader = JoinedReader(config, problems)
    check_class_map(reader.written_names, config, reader.path, problems)
    check_across_splits(reader.joined, out, problems)
    problems.report()
    return reader.joined
