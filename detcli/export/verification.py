"""Checks an exported file against the model that it came from."""

from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from detcli.errors import DetcliError
from detcli.inference.onnx_backend import OnnxBackend
from detcli.inference.torch_backend import TorchBackend
from detcli.models.card import ModelCard
from detcli.models.interface import Model
from detcli.structures.instances import Objects
from detcli.transforms.preprocess import preprocess

# Rounding may tip a suppression or the cap, so a few detections may differ.
_AGREEING_SHARE = 0.8


def verify(file: Path, model: Model, card: ModelCard) -> None:
    """On images of two sizes with every detection let through, and on one with none."""
    exported, original = OnnxBackend(file, "cpu"), TorchBackend(model, card, torch.device("cpu"))
    width, height = card.model.input.size
    usual = card.model.input_spec
    larger = usual.replace(size=(width + 2 * usual.size_divisor, height + 4 * usual.size_divisor))
    for input, score in ((usual, 0.0), (larger, 0.0), (usual, 1.0)):
        image = preprocess(_patches(*input.size[::-1]), input)
        options = card.predict.replace(score=score)
        if not _agree(*exported.detect([image], options), *original.detect([image], options)):
            raise DetcliError(
                f"ONNX Runtime's detections differ from PyTorch's at {input.size[0]}x"
                f"{input.size[1]}, so no file was written. Upgrade onnxscript and onnxruntime, and "
                "try again."
            )


def _patches(height: int, width: int) -> NDArray[np.uint8]:
    """Noise at several scales, so that no two places score alike."""
    random = np.random.default_rng(0)
    layers = [
        cv2.resize(random.random((n, n, 3)), (width, height), interpolation=cv2.INTER_NEAREST)
        for n in (3, 7, 23, 200)
    ]
    return (255 * np.average(layers, axis=0, weights=(4, 3, 2, 1))).astype(np.uint8)


def _agree(found: Objects, wanted: Objects) -> bool:
    assert found.scores is not None and wanted.scores is not None
    shared = min(len(found), len(wanted))
    if shared < _AGREEING_SHARE * max(len(found), len(wanted)):
        return False
    if not shared:
        return True
    close = np.isclose(found.scores[:shared], wanted.scores[:shared], rtol=0.1, atol=1e-4)
    if close.mean() < _AGREEING_SHARE:
        return False
    # Where scores tie, rounding decides which boxes are kept, and only the scores can be compared.
    gaps = np.abs(wanted.scores[:, None] - wanted.scores) > 1e-4 * wanted.scores
    distinct = np.flatnonzero(gaps.sum(1) == len(wanted) - 1).tolist()
    twins = sum(_has_twin(found, wanted, row) for row in distinct)
    return twins >= int(_AGREEING_SHARE * len(distinct))


def _has_twin(found: Objects, wanted: Objects, row: int) -> bool:
    alike = found.labels == wanted.labels[row]
    for name, tolerance in (
        ("boxes", 0.1),
        ("scores", 1e-3),
        ("masks", 0.02),
        ("mask_scores", 1e-2),
    ):
        if (values := getattr(wanted, name)) is not None:
            close = np.isclose(getattr(found, name), values[row], rtol=1e-3, atol=tolerance)
            alike &= close.reshape(len(found), -1).all(1)
    return bool(alike.any())
