"""Makes a built model faster, by replacing its `ConvNormAct`s with those of `fast_conv.py`.

The model definitions stay plain PyTorch. Hooks on a block's `Conv2d` fire in a plain model, and not
in an optimised one, which calls its own kernels with that layer's weights.
"""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import nn

from detcli.models.layers import fast_conv
from detcli.models.layers.conv_norm_act import ConvNormAct
from detcli.models.layers.fast_conv import FrozenConv, FusedConv, PackedConv
from detcli.ops import backend, convolution
from detcli.ops.backend import Kernels

Block = ConvNormAct | FusedConv
Network = TypeVar("Network", bound=nn.Module)  # a whole model, or a backbone alone


def optimize(model: Network) -> Network:
    """Speed up training, in place. The weights and their names stay as they are.

    Call it once the model is on its device, and once the layers that are to be frozen have been.
    """

    def faster(block: Block) -> nn.Module:
        learns = any(parameter.requires_grad for parameter in block.parameters())
        updates_statistics = block.norm is not None and block.norm.training
        kind = FusedConv if learns or updates_statistics else FrozenConv
        return kind(block, _kernels_for(block))

    model.to(memory_format=torch.channels_last)
    return _replace_blocks(model, faster)


def optimize_for_inference(model: Network) -> Network:
    """Speed up `detect`, in place, on the model's device. It can no longer be trained or saved."""

    def faster(block: Block) -> nn.Module:
        kernels = _kernels_for(block)
        return PackedConv(block, kernels) if kernels else FusedConv(block, None)

    fold_batch_norm(model).to(memory_format=torch.channels_last)
    return _replace_blocks(model, faster)


def fold_batch_norm(model: Network) -> Network:
    """Put each batch norm into its convolution's weights, in place, for inference and export."""
    model.eval().requires_grad_(False)
    for block in model.modules():
        if isinstance(block, Block) and block.norm is not None:
            weight, bias = fast_conv.folded_weights(block)
            assert bias is not None
            block.conv.weight = nn.Parameter(weight, requires_grad=False)
            block.conv.bias = nn.Parameter(bias, requires_grad=False)
            block.norm = None
    return model


def _replace_blocks(model: Network, replacement: Callable[[Block], nn.Module]) -> Network:
    # By name, so that no list keeps the old weights alive beside the new ones.
    for name in [name for name, module in model.named_modules() if isinstance(module, Block)]:
        block = model.get_submodule(name)
        assert isinstance(block, Block)
        model.set_submodule(name, replacement(block))
    return model


def _kernels_for(block: Block) -> Kernels | None:
    """Our x86 kernels, if they can run this block and are faster than PyTorch's there."""
    conv = block.conv
    kernels = backend.kernels_for("cpu") if conv.weight.is_cpu else None
    fits = (
        conv.weight.dtype == torch.float32
        and conv.groups == 1
        and conv.out_channels % convolution.PANEL == 0
        and fast_conv.negative_slope(block.activation) is not None
    )
    if not (kernels and "avx" in kernels.name and fits):
        return None
    # With AVX-512, PyTorch's direct sum is faster than ours, and only less arithmetic can win.
    is_avx2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
    return kernels if is_avx2 or fast_conv.suits_winograd(conv) else None
