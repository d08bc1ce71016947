"""The model file: one safetensors file that needs nothing beside it."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from detcli.errors import FileError
from detcli.models.checkpoint.card import ModelCard
from detcli.models.checkpoint.weights import (
    load_weights,
    read_metadata,
    read_tensors,
    write_tensors,
)
from detcli.models.interface import Model
from detcli.models.skip_init import empty_model


def write_model(path: Path, model: Model, card: ModelCard) -> None:
    write_tensors(path, model.state_dict(), card.to_metadata())


def read_model(path: Path) -> tuple[dict[str, Tensor], ModelCard]:
    tensors, metadata = read_tensors(path)
    return tensors, ModelCard.from_metadata(metadata, path)


def read_card(path: Path) -> ModelCard:
    return ModelCard.from_metadata(read_metadata(path), path)


def is_model_file(path: Path) -> bool:
    """Whether a file is one that `write_model` wrote, of any format version."""
    try:
        return read_metadata(path).keys() >= {"format_version", "model"}
    except FileError:
        return False


def restore_model(tensors: Mapping[str, Tensor], card: ModelCard, source: Path) -> Model:
    model = empty_model(card.model, len(card.classes), source)
    load_weights(model, tensors, source)
    return model.eval()
