"""The model file: one safetensors file that needs nothing beside it."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from detcli.models.card import ModelCard
from detcli.models.families import build_model
from detcli.models.interface import Model
from detcli.models.weights import fill, read_metadata, read_tensors, write_tensors


def write_model(path: Path, model: Model, card: ModelCard) -> None:
    write_tensors(path, model.state_dict(), card.to_metadata())


def read_model(path: Path) -> tuple[dict[str, Tensor], ModelCard]:
    tensors, metadata = read_tensors(path)
    return tensors, ModelCard.from_metadata(metadata, path)


def read_card(path: Path) -> ModelCard:
    return ModelCard.from_metadata(read_metadata(path), path)


def restore_model(tensors: Mapping[str, Tensor], card: ModelCard, source: Path) -> Model:
    with torch.random.fork_rng(devices=[]):  # Loading leaves the caller's random numbers alone.
        model = build_model(card.model, len(card.classes))
    fill(model, tensors, source)
    return model.eval()
