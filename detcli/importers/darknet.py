"""Darknet's `.weights` files."""

import logging
import struct
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from detcli.errors import FileError
from detcli.importers import predict_settings
from detcli.importers.class_names import read_names
from detcli.importers.darknet_cfg import read_cfg
from detcli.io.text import read_bytes
from detcli.models.checkpoint.card import ModelCard
from detcli.models.checkpoint.check_weights_file import check_weights_file
from detcli.models.layers.conv_norm_act import ConvNormAct
from detcli.models.skip_init import empty_model

log = logging.getLogger(__name__)

_WITH_NORM = ("norm.bias", "norm.weight", "norm.running_mean", "norm.running_var", "conv.weight")
_WITHOUT_NORM = ("conv.bias", "conv.weight")


def import_darknet(
    cfg: Path, weights: Path, names: Path | None, resize: str | None, backbone_only: bool
) -> tuple[dict[str, Tensor], ModelCard]:
    """The tensors and the card of a model file, from a cfg and its `.weights`."""
    config, class_count = read_cfg(cfg, resize)
    # Only shapes are needed, and a wrong cfg may describe a huge network.
    model = empty_model(config, class_count, cfg)
    classes = read_names(names, [class_count]) if names else list(map(str, range(class_count)))
    layers = [
        {
            f"{name}.{part}": unit.state_dict()[part].shape
            for part in (_WITH_NORM if unit.norm else _WITHOUT_NORM)
        }
        for name, unit in model.named_modules()
        if isinstance(unit, ConvNormAct)
    ]
    ends = list(accumulate(sum(shape.numel() for shape in layer.values()) for layer in layers))
    values = _read_values(weights)

    if len(values) not in ends or not (backbone_only or len(values) == ends[-1]):
        remedy = "It is truncated, or belongs to another cfg."
        if len(values) in ends:
            remedy = "If it is a backbone to start a training from, pass --backbone-only."
        cause = f"holds {len(values):,} values, but {cfg} has {ends[-1]:,}. {remedy}"
        raise FileError(weights, cause)
    filled = layers[: ends.index(len(values)) + 1]
    if len(filled) < len(layers):
        log.info(
            "Read %d of %d convolutions. Pass the model to `detcli train --init`.",
            len(filled),
            len(layers),
        )
    card = ModelCard(config, tuple(classes), predict_settings.DARKNET)
    shapes = {name: shape for layer in filled for name, shape in layer.items()}
    pieces = zip(shapes, values.split([shape.numel() for shape in shapes.values()]), strict=True)
    return {name: piece.view(shapes[name]).clone() for name, piece in pieces}, card


def _read_values(file: Path) -> Tensor:
    check_weights_file(file)
    content = read_bytes(file)
    major, minor = struct.unpack_from("<2i", content.ljust(8, b"\0"))
    # The count of images seen, after the three parts of the version, grew to 8 bytes in 0.2.
    start = 20 if 10 * major + minor >= 2 else 16
    if not (0 <= major < 1000 and 0 <= minor < 1000):
        raise FileError(file, "does not start as Darknet's weights do. Name a .weights file.")
    if len(content) < start or len(content) % 4:
        raise FileError(file, "is truncated: it ends within a number. Copy or download it again.")
    values = torch.from_numpy(np.frombuffer(content, "<f4", offset=start).astype(np.float32))
    if not values.isfinite().all():
        raise FileError(
            file, "holds NaN or infinity: its training diverged. Use an earlier backup."
        )
    return values
