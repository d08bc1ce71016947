"""The `auto` settings of prediction that follow from the training labels."""

from detcli.config.predict import PredictConfig
from detcli.config.schema import Config
from detcli.config.section import is_auto
from detcli.datasets.dataset import Dataset


def resolve_predict(config: Config, dataset: Dataset) -> PredictConfig:
    predict, crop = config.predict, config.model.input.crop
    if is_auto(predict.tile) and crop:  # A model that learns on crops must see tiles like them.
        predict = predict.replace(tile=crop)
    return predict
