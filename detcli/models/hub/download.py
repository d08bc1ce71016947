"""Files from the Hugging Face hub. The cache comes first, so a second use needs no network."""

import logging
import os
from pathlib import Path

from detcli.config.hub import FIRST_DETECTOR, PREFIX
from detcli.errors import DetcliError, UsageError
from detcli.models.hub.transformers_loader import require_extra

log = logging.getLogger(__name__)

_WEIGHTS = "model.safetensors"
_FILES = ("config.json", "preprocessor_config.json", _WEIGHTS)


def checkpoint_folder(name: str) -> Path:
    """The folder that holds the files of `hf:ID` or `hf:FOLDER`."""
    require_extra()
    place = name.removeprefix(PREFIX)
    if not name.startswith(PREFIX) or not place:
        raise UsageError(f"{name} is not a Hugging Face model. Write {PREFIX}ID or {PREFIX}FOLDER.")
    folder = Path(os.path.expanduser(place))  # noqa: PTH111
    if not os.path.isdir(folder):
        remedy = (
            f"Or download {', '.join(_FILES)} elsewhere, and name their folder: {PREFIX}FOLDER."
        )
        return [_hub_file(place, file, remedy) for file in _FILES][-1].parent
    if not (folder / _FILES[0]).is_file() or not any(folder.glob("*.safetensors")):
        raise UsageError(
            f"{folder} needs {', '.join(_FILES)}. Weights in a .bin file could run code, and are "
            "not opened. `save_pretrained` in transformers writes the right files."
        )
    return folder


def backbone_weights_file(source: str) -> Path:
    """The file for `model.backbone.weights`, which is a local file or a hub id."""
    if Path(source).is_file():
        return Path(source)
    if source.count("/") != 1 or source.endswith((".safetensors", ".pt", ".pth", ".bin")):
        raise UsageError(
            f"model.backbone.weights: {source} is neither a file nor a hub id such as "
            "timm/resnet18.a1_in1k."
        )
    remedy = (
        f"Or fetch https://huggingface.co/{source}/resolve/main/{_WEIGHTS} elsewhere, and pass "
        "--set model.backbone.weights=FILE."
    )
    return _hub_file(source, _WEIGHTS, remedy)


def _hub_file(repository: str, file: str, remedy: str) -> Path:
    """Fetch one file of a model, unless it is cached. `remedy` says what to do when offline."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache  # They are slow.

    try:
        cached = try_to_load_from_cache(repository, file)
        if isinstance(cached, str):
            return Path(cached)
        if file == _WEIGHTS:
            log.info("Downloading %s from the Hugging Face hub", repository)
        return Path(hf_hub_download(repository, file))
    except errors.GatedRepoError as error:
        raise UsageError(
            f"{repository} is gated. Accept its terms on its page, and run `hf auth login`."
        ) from error
    except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
        raise UsageError(
            f"{repository} is neither a folder nor a public model on the Hugging Face hub. Check "
            f"its spelling. An id looks like {FIRST_DETECTOR.removeprefix(PREFIX)}."
        ) from error
    except Exception as error:  # The hub's client lets out the errors of whichever HTTP library.
        is_offline = isinstance(error, errors.LocalEntryNotFoundError)
        if isinstance(error, errors.EntryNotFoundError) and not is_offline:
            raise UsageError(
                f"{repository} has no {file}. detcli opens only safetensors weights, in the "
                "layout of transformers or timm. Choose another model."
            ) from error
        raise DetcliError(
            f"Could not download {repository} ({type(error).__name__}). Check the name and the "
            f"network. {remedy}"
        ) from error
