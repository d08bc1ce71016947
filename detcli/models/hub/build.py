"""Building a `transformers` detector, and reshaping it to suit our files and our fast paths."""

import copy
import re
from itertools import pairwise
from typing import Any

from torch import nn

from detcli.models.hub.transformers_loader import build_config, using_transformers
from detcli.models.layers.conv_norm_act import ConvNormAct

# In these backbones, a norm that is declared right after a convolution takes just its output.
_PLAIN_BACKBONES = re.compile(r"resnet\d*|rt_detr_resnet|hgnet_v2")


def build_network(architecture: dict[str, Any], label_count: int) -> nn.Module:
    """Build the architecture's network, with random weights."""
    remedy = "Check model.checkpoint, or upgrade transformers."
    with using_transformers("The model's architecture", remedy) as transformers:
        config = build_config(architecture)
        config.num_labels = label_count
        kind = transformers.AutoModelForObjectDetection
        return adapt_network(kind.from_config(config, trust_remote_code=False))


def adapt_network(network: Any) -> nn.Module:
    """Untie the weights and join convolutions with their norms, in place. No output changes."""
    _untie_weights(network)
    backbone = getattr(network.config, "backbone_config", None)
    kind = getattr(backbone, "backbone", None) or getattr(backbone, "model_type", "")
    if _PLAIN_BACKBONES.fullmatch(kind):
        for name, module in list(network.named_modules()):
            if "backbone" in name.split("."):
                _join_norms(module)
    return network.requires_grad_(True)  # It is for `train.freeze` to say what is frozen.


def _untie_weights(network: nn.Module) -> None:
    """Give each name weights of its own.

    A new network ties layers that a trained checkpoint may have apart, such as the class layers of
    D-FINE. Loading it would then leave the last one's weights in all of them.
    """
    seen: set[int] = set()
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if id(module) in seen:
            network.set_submodule(name, copy.deepcopy(module))
        seen.add(id(module))
    for name, parameter in list(network.named_parameters(remove_duplicate=False)):
        if id(parameter) in seen:
            owner, _, key = name.rpartition(".")
            setattr(network.get_submodule(owner), key, nn.Parameter(parameter.detach().clone()))
        seen.add(id(parameter))


def _join_norms(block: nn.Module) -> None:
    """Make a `ConvNormAct` of each convolution and its batch norm, for `optimize` to speed up."""
    for (conv_name, conv), (norm_name, norm) in pairwise(list(block.named_children())):
        if type(conv) is nn.Conv2d and "BatchNorm2d" in type(norm).__name__ and _is_plain(conv):
            unit = ConvNormAct(1, conv.out_channels, 1, activation="linear")
            assert unit.norm is not None
            unit.conv = conv
            unit.norm.load_state_dict(norm.state_dict(), strict=False)  # A frozen one has no count.
            setattr(block, conv_name, unit)
            setattr(block, norm_name, nn.Identity())


def _is_plain(conv: nn.Conv2d) -> bool:
    is_square = all(len(set(pair)) == 1 for pair in (conv.kernel_size, conv.stride, conv.padding))
    return is_square and conv.dilation == (1, 1) and conv.bias is None
