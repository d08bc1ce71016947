"""Pretrained weights for a backbone, from the Hugging Face hub or a local file."""

from pathlib import Path

from detcli.errors import UsageError
from detcli.models.hub.download import WEIGHTS, hub_file


def fetch_weights(source: str) -> Path:
    """The file for `model.backbone.weights`, which is a local file or a hub id."""
    if Path(source).is_file():
        return Path(source)
    if source.count("/") != 1 or source.endswith((".safetensors", ".pt", ".pth", ".bin")):
        raise UsageError(
            f"model.backbone.weights: {source} is neither a file nor a hub id such as "
            "timm/resnet18.a1_in1k."
        )
    remedy = (
        f"Or fetch https://huggingface.co/{source}/resolve/main/{WEIGHTS} elsewhere, and pass "
        "--set model.backbone.weights=FILE."
    )
    return hub_file(source, WEIGHTS, remedy)
