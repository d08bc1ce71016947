"""From what the user gives as a MODEL to its file."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from detcli.config.hub import FIRST_DETECTOR, PREFIX
from detcli.errors import UsageError
from detcli.importers.model_zoo import MODEL_URLS, zoo_model
from detcli.media.urls import is_url
from detcli.runs.default_model import find_model


def locate_model(model: str | os.PathLike[str] | None) -> Path:
    """The file for a MODEL: a file, a run folder, a name, or with None the last training."""
    given = None if model is None else Path(model)
    if given and str(given).startswith(PREFIX) and not os.path.exists(given):
        from detcli.importers.huggingface import hub_model  # It imports PyTorch.

        return hub_model(given.as_posix())
    if str(given) in MODEL_URLS and not Path(str(given)).exists():
        return zoo_model(str(given))
    try:
        return find_model(given)
    except UsageError as error:
        if given and given.exists():
            raise
        raise UsageError(
            f"{error} These names download a model of COCO's 80 classes: "
            f"{', '.join([FIRST_DETECTOR, *MODEL_URLS])}."
        ) from None


def locate_model_for(sources: Sequence[str], model: Path | None) -> Path:
    """`locate_model` for `predict`. Someone who has no model yet is told what to type."""
    try:
        return locate_model(model)
    except UsageError as error:
        if model is None:
            from detcli.models.hub.transformers_loader import (
                INSTALL,
                has_extra,
            )  # It imports PyTorch.

            shown = ["URL" if is_url(source.strip()) else source for source in sources]
            command = ["detcli", "predict", *shown, "--model", FIRST_DETECTOR]
            install = "" if has_extra() else f"  {INSTALL}  # in detcli's clone\n"
            advice = "To find everyday objects with no training, run:"
            error.add_note(f"{advice}\n{install}  {shlex.join(command)}")
        raise
