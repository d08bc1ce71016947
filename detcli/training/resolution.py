"""From the config as given to the one that is run, with every `auto` worked out."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from detcli.config.predict import DEFAULT_MAX_DETECTIONS
from detcli.config.schema import Config
from detcli.data.checks import check_object_sizes
from detcli.data.dataset import Dataset
from detcli.data.problems import Problems
from detcli.models.families import settle

log = logging.getLogger(__name__)


def resolve(config: Config, dataset: Dataset) -> Config:
    predict = config.predict
    if predict.max_detections == "auto":
        most = int(np.bincount(dataset.owners[~dataset.objects.crowd]).max())
        # Room for new images that are fuller still, and for the detections that are wrong.
        cap = DEFAULT_MAX_DETECTIONS if most <= DEFAULT_MAX_DETECTIONS else 50 * -(-3 * most // 100)
        predict = predict.model_copy(update={"max_detections": cap})
    resolved = config.model_copy(
        update={"model": settle(config.model, dataset), "predict": predict}
    )

    for key, value in _worked_out(config.model_dump(mode="json"), resolved.model_dump(mode="json")):
        log.info("From the data: %s = %s", key, value)
    problems = Problems()
    check_object_sizes(dataset, resolved.model.input, config.data.path or dataset.path(0), problems)
    problems.report()
    return resolved


def _worked_out(before: Any, after: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(before, dict):
        for name in before:
            yield from _worked_out(before[name], after[name], f"{key}.{name}".lstrip("."))
    elif before == "auto" != after:
        yield key, after
