"""Pretrained weights for a backbone, from the Hugging Face hub or a local file."""

import logging
from pathlib import Path

from detcli.errors import DetcliError, UsageError

log = logging.getLogger(__name__)
_FILE = "model.safetensors"


def fetch_weights(source: str) -> Path:
    """The file for `model.backbone.weights`, which is a local file or a hub id."""
    if Path(source).is_file():
        return Path(source)
    if source.count("/") != 1 or source.endswith((".safetensors", ".pt", ".pth", ".bin")):
        raise UsageError(
            f"model.backbone.weights: {source} is neither a file nor a hub id such as "
            "timm/resnet18.a1_in1k."
        )
    from huggingface_hub import hf_hub_download, try_to_load_from_cache  # It is slow to import.

    try:
        # The cache comes first, so that a second training needs no network.
        if isinstance(cached := try_to_load_from_cache(source, _FILE), str):
            return Path(cached)
        log.info("Downloading %s from the Hugging Face hub", source)
        return Path(hf_hub_download(source, _FILE))
    except Exception as error:  # The hub's client lets out the errors of whichever HTTP library.
        raise DetcliError(
            f"Could not download {source} ({type(error).__name__}). Check the name and the "
            f"network, or fetch https://huggingface.co/{source}/resolve/main/{_FILE} elsewhere "
            "and pass --set model.backbone.weights=FILE."
        ) from error
