"""From a model's file to a pipeline that runs it."""

from dataclasses import replace
from pathlib import Path

from detcli.config.loader import Settings, with_settings
from detcli.config.schema import Config
from detcli.errors import UsageError, suggestion
from detcli.inference.backends.onnx_runtime import open_onnx
from detcli.inference.pipeline import Pipeline
from detcli.models.checkpoint.card import ModelCard

# These say how a file is read, which is no part of an ONNX graph.
_READING_KEYS = ("model.input.channels", "model.input.projection", "model.input.value_range")


def load_pipeline(file: Path, device: str, settings: Settings) -> Pipeline:
    """Load a model file, with the `model` and `predict` keys of `settings` laid over its own.

    PyTorch takes seconds to import, so it is imported only where a model needs it.
    """
    pipeline = (_load_onnx if is_onnx(file) else _load_pytorch)(file, device, settings)
    options = pipeline.card.predict
    if not options.refine:
        return pipeline
    from detcli.models.devices import choose_device
    from detcli.models.hub.sam import SamSegmenter

    return replace(pipeline, segmenter=SamSegmenter(options.outline_model, choose_device(device)))


def is_onnx(file: Path) -> bool:
    return file.suffix.lower() == ".onnx"


def _load_onnx(file: Path, device: str, settings: Settings) -> Pipeline:
    backend = open_onnx(file, device)
    if fixed := [key for key in settings if _is_fixed(key, backend.FIXED_SETTINGS)]:
        raise UsageError(f"{fixed[0]} is fixed in {file}. Export it again with that --set.")
    return Pipeline(backend, with_card_settings(backend.card, settings))


def _is_fixed(key: str, fixed: tuple[str, ...]) -> bool:
    return key.startswith(fixed) and key not in _READING_KEYS


def _load_pytorch(file: Path, device: str, settings: Settings) -> Pipeline:
    from detcli.inference.backends.pytorch import TorchBackend
    from detcli.models.checkpoint.model_file import read_model, restore_model
    from detcli.models.devices import choose_device

    chosen = choose_device(device)
    tensors, card = read_model(file)
    card = with_card_settings(card, settings)
    return Pipeline(TorchBackend(restore_model(tensors, card, file), card, chosen), card)


def with_card_settings(card: ModelCard, settings: Settings) -> ModelCard:
    """`card` with the `model` and `predict` keys of `settings`."""
    own = {key: value for key, value in settings.items() if not key.startswith("data.")}
    stored = Config(model=card.model, predict=card.predict)
    config = with_settings(stored, own, ("model", "predict"))
    for name in config.predict.classes:
        if name not in card.classes:
            raise UsageError(f"The model has no class {name!r}; {suggestion(name, card.classes)}")
    config.predict.check_classes(card.classes)
    return replace(card, model=config.model, predict=config.predict)
