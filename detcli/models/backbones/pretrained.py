"""ImageNet weights for a ResNet, from the Hugging Face hub or a local file."""

import logging
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from detcli.errors import DetcliError, UsageError
from detcli.models.backbones.resnet import ResNet, our_name
from detcli.models.weights import fill, read_tensors

log = logging.getLogger(__name__)
_FILE = "model.safetensors"


def load_imagenet(backbone: ResNet, source: str) -> None:
    file = _fetch(source)
    tensors = {our_name(name): tensor for name, tensor in read_tensors(file)[0].items()}
    wanted = backbone.state_dict()
    fill(backbone, {name: tensor for name, tensor in tensors.items() if name in wanted}, file)


def _fetch(source: str) -> Path:
    if Path(source).is_file():
        return Path(source)
    if source.count("/") != 1 or source.endswith((".safetensors", ".pt", ".pth", ".bin")):
        raise UsageError(
            f"model.backbone.weights: {source} is neither a file nor a hub id such as "
            "timm/resnet18.a1_in1k."
        )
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
