"""From a model's file to a pipeline that runs it."""

from dataclasses import replace
from pathlib import Path

from detcli.config.loader import Settings, with_settings
from detcli.config.schema import Config
from detcli.errors import UsageError, suggestion
from detcli.inference.backend import Backend
from detcli.inference.onnx_backend import FIXED_SETTINGS, OnnxBackend
from detcli.inference.pipeline import Pipeline
from detcli.inference.torch_backend import TorchBackend
from detcli.models.card import ModelCard
from detcli.models.devices import choose_device
from detcli.models.file import read_model, restore_model
from detcli.models.hub.outliner import Outliner


def open_pipeline(file: Path, device: str, settings: Settings) -> Pipeline:
    """Load a model file, with the `model` and `predict` keys of `settings` laid over its own."""
    backend: Backend
    if file.suffix.lower() == ".onnx":
        if fixed := [key for key in settings if key.startswith(FIXED_SETTINGS)]:
            raise UsageError(f"{fixed[0]} is fixed in {file}. Export it again with that --set.")
        exported = OnnxBackend(file, device)
        backend, card = exported, with_card_settings(exported.card, settings)
    else:
        chosen = choose_device(device)
        tensors, card = read_model(file)
        card = with_card_settings(card, settings)
        backend = TorchBackend(restore_model(tensors, card, file), card, chosen)
    if not card.predict.refine:
        return Pipeline(backend, card)
    return Pipeline(backend, card, Outliner(card.predict.outline_model, choose_device(device)))


def with_card_settings(card: ModelCard, settings: Settings) -> ModelCard:
    """`card` with the `model` and `predict` keys of `settings`."""
    own = {key: value for key, value in settings.items() if not key.startswith("data.")}
    config = with_settings(
        Config(model=card.model, predict=card.predict), own, ("model", "predict")
    )
    for name in config.predict.classes:
        if name not in card.classes:
            raise UsageError(f"The model has no class {name!r}; {suggestion(name, card.classes)}")
    config.predict.check_classes(card.classes)
    return replace(card, model=config.model, predict=config.predict)
