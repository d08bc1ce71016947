"""Which dataset a model is scored on, and how its labels are read."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from detcli.config.data import DataConfig
from detcli.config.loader import Settings, data_settings, load_config
from detcli.config.schema import Config
from detcli.datasets.checks.problems import Problems
from detcli.datasets.class_names import respell
from detcli.datasets.dataset import Dataset
from detcli.datasets.reader import DatasetReader
from detcli.datasets.splits.build import evaluation_set
from detcli.datasets.splits.record import DataRecord
from detcli.errors import join_names
from detcli.runs.data_record import read_data_record
from detcli.runs.folder import RunFolder

log = logging.getLogger(__name__)


class DataChoice(NamedTuple):
    """The dataset to score on. It has a `record` if it is the one that the model's run used."""

    config: DataConfig
    record: DataRecord | None = None


def choose_data(model: Path | None, settings: Settings) -> DataChoice:
    """Choose the dataset: a run's own is read with its settings, any other with its class names."""
    given = data_settings(settings)
    if model is None:
        return DataChoice(given)
    trained_on = _run_config(model)
    if trained_on and (given.path is None or _same_place(given, trained_on.data)):
        record = read_data_record(RunFolder(model.parent)).overridden_by(settings)
        return DataChoice(data_settings(settings, trained_on), record)
    return DataChoice(with_run_class_map(model, settings))


def with_run_class_map(model: Path, settings: Settings) -> DataConfig:
    """The data section of `settings`, laid over the `class_map` that the model was trained with."""
    given, trained_on = data_settings(settings), _run_config(model)
    if not trained_on or "data.class_map" in settings:
        return given
    class_map = trained_on.data.class_map
    if not _same_place(given, trained_on.data) and _is_renamed_already(given, class_map):
        return given
    if changes := [
        f"{old} to {new}" if new else f"{old} dropped" for old, new in class_map.items()
    ]:
        log.info("Reading the classes as %s did: %s", model.parent, join_names(changes))
    return data_settings(settings, Config(data=DataConfig(class_map=class_map)))


def evaluation_sets(
    models: Sequence[Path], classes: Sequence[Sequence[str]], split: str | None, settings: Settings
) -> list[Dataset]:
    """The dataset of `settings` in each model's `classes`. Models that agree share one read."""
    configs = [with_run_class_map(model, settings) for model in models]
    wanted = list(zip(configs, classes, strict=True))
    sets: list[Dataset] = []
    for config, own in wanted:
        first = wanted.index((config, own))
        is_read = first < len(sets)
        sets.append(sets[first] if is_read else evaluation_set(config, split, classes=own))
    return sets


def _is_renamed_already(config: DataConfig, class_map: dict[str, str | None]) -> bool:
    """Whether a dataset has a map's new names, and would be harmed by a second renaming.

    That takes a map in which a new name is an old one too, such as {1: 0, 2: 1}.
    """
    only_old = class_map.keys() - set(class_map.values())
    if only_old == class_map.keys():
        return False
    for path in config.paths:
        # Its problems are reported when it is read for scoring.
        reader = DatasetReader(path, config, Problems())
        for split in reader.splits:
            reader.read(split, "ignore")
        if only_old.intersection(respell(reader.written_names, list(class_map))):
            return False
    return True


def _run_config(model: Path) -> Config | None:
    run = RunFolder(model.parent)
    return load_config(run.config) if run.config.is_file() and run.record.is_file() else None


def _same_place(first: DataConfig, second: DataConfig) -> bool:
    return bool(first.path and second.path and first.path.resolve() == second.path.resolve())
