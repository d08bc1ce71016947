"""From the config as given to the one that is run, with every `auto` worked out."""

import logging

import numpy as np

from detcli.config.loader import flattened
from detcli.config.predict import DEFAULT_MAX_DETECTIONS
from detcli.config.schema import Config
from detcli.data.checks import check_object_sizes
from detcli.data.dataset import Dataset
from detcli.data.problems import Problems
from detcli.models.families import settle
from detcli.models.input_size import settle_input

log = logging.getLogger(__name__)


def resolve(config: Config, dataset: Dataset) -> Config:
    predict = config.predict
    if predict.tile == "auto":
        predict = predict.model_copy(update={"tile": config.model.input.crop})
    if predict.max_detections == "auto":
        most = int(np.bincount(dataset.owners[~dataset.objects.crowd]).max())
        # Room for new images that are fuller still, and for the detections that are wrong.
        cap = DEFAULT_MAX_DETECTIONS if most <= DEFAULT_MAX_DETECTIONS else 50 * -(-3 * most // 100)
        predict = predict.model_copy(update={"max_detections": cap})
    sized = settle_input(config, dataset)
    resolved = sized.model_copy(update={"model": settle(sized.model, dataset), "predict": predict})

    before, after = (flattened(each.model_dump(mode="json")) for each in (config, resolved))
    for key in before:
        if before[key] == "auto" and after[key] not in ("auto", None):
            log.info("From the data: %s = %s", key, after[key])
    problems = Problems()
    check_object_sizes(dataset, resolved.model.input, config.data.path or dataset.path(0), problems)
    problems.report()
    return resolved
