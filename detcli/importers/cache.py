"""Where models that were asked for by name are kept, once they have been converted."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from detcli.io.atomic import writing
from detcli.io.cache import cache_folder

if TYPE_CHECKING:
    from torch import Tensor

    from detcli.models.checkpoint.card import ModelCard


def cached_file(name: str) -> Path:
    return cache_folder() / f"{name}.safetensors"


def cached_model(
    name: str, convert: "Callable[[Path], tuple[dict[str, Tensor], ModelCard]]"
) -> Path:
    """The model file of that name. The first time, `convert` is called with a scratch folder."""
    if (file := cached_file(name)).exists():
        return file
    from detcli.models.checkpoint.weights import write_tensors

    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
    # Of several processes one converts, and the others find its result.
    with (
        filelock.FileLock(file.with_suffix(".lock")),
        tempfile.TemporaryDirectory(dir=file.parent) as scratch,
    ):
        if not file.exists():
            tensors, card = convert(Path(scratch))
            write_tensors(file, tensors, card.to_metadata())
    return file
