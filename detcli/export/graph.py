"""A model's detection stage as an ONNX graph."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from onnxscript import ir
from torch import Tensor, nn

from detcli.config.predict import PredictConfig
from detcli.errors import DetcliError
from detcli.export.translations import OPSET, TRANSLATIONS
from detcli.export.verification import verify
from detcli.files import replacing
from detcli.inference.onnx_backend import INPUTS, OUTPUTS, WANTED
from detcli.models.card import ModelCard
from detcli.models.interface import Images, Model
from detcli.models.optimize import fold_batch_norm
from detcli.transforms.geometry import place


class _Stage(nn.Module):
    """A model's `detect` for one image, with plain tensors in and out, as the exporter needs."""

    def __init__(self, model: Model, options: PredictConfig) -> None:
        super().__init__()
        self.model, self.options = model, options

    def forward(
        self, image: Tensor, extent: Tensor, score_threshold: Tensor, wanted_classes: Tensor
    ) -> tuple[Tensor, ...]:
        options = self.options.replace(score=score_threshold)
        (found,) = self.model.detect(Images(image, extent[None]), options, wanted_classes)
        return tuple(values for name in OUTPUTS if (values := getattr(found, name)) is not None)


def export_onnx(model: Model, card: ModelCard, path: Path) -> None:
    """Write `path` only if ONNX Runtime gives PyTorch's detections from it. Takes `model` over."""
    model = fold_batch_norm(model)
    card = replace(card, predict=card.predict.replace(precision="float32"))
    width, height = card.model.input.size
    canvas = place((height, width), card.model.input_spec).canvas
    all_classes = torch.ones(len(card.classes), dtype=torch.bool)
    example = (torch.rand(1, 3, *canvas), torch.tensor(canvas), torch.tensor(0.0), all_classes)
    free = torch.export.Dim.DYNAMIC
    with _quiet(), _explaining_failure():
        program = torch.onnx.export(
            _Stage(model, card.predict).eval(),
            example,
            input_names=[*INPUTS, WANTED],
            output_names=OUTPUTS[: 5 if model.predicts_masks else 3],
            dynamic_shapes=({2: free, 3: free}, None, None, None),
            custom_translation_table=TRANSLATIONS,
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    graph = program.model.graph
    graph.inputs[-1].const_value = ir.tensor(all_classes.numpy(), name=WANTED)
    graph.register_initializer(graph.inputs[-1])
    for node in graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with the paths of this machine.
    for value, axes in [
        (graph.inputs[0], {2: "height", 3: "width"}),
        *((v, {0: "detections"}) for v in graph.outputs),
    ]:
        assert value.shape is not None
        value.shape = type(value.shape)(
            [axes.get(axis, side) for axis, side in enumerate(value.shape)]
        )
    preprocessing = {
        **card.model.input.model_dump(),
        "pad_value": card.model.input_spec.pad_colour,
        "pad_multiple": card.model.input_spec.size_divisor,
    }
    program.model.metadata_props.update(
        card.to_metadata(),
        preprocessing=json.dumps(preprocessing),
        score_threshold=str(card.predict.threshold),
    )
    with replacing(path) as scratch:
        program.save(scratch, external_data=False)
        verify(scratch, model, card)


def is_exported(path: Path) -> bool:
    """Whether a file is one that `export_onnx` wrote."""
    try:
        metadata = onnx.load(path, "protobuf", load_external_data=False).metadata_props
    except DecodeError:
        return False
    return {entry.key for entry in metadata} >= {"format_version", "model", "preprocessing"}


@contextmanager
def _explaining_failure() -> Iterator[None]:
    """A model from another library may do what the exporter cannot follow."""
    try:
        yield
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        summary = str(cause).strip().partition("\n")[0][:200]
        raise DetcliError(
            f"This model cannot be exported to ONNX ({summary}). It still runs in `detcli predict` "
            "and `detcli.load`. The models of the presets for YOLOv2 and Mask R-CNN all export."
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter talks of its own internals. Whether it did its job is checked afterwards."""
    loggers = {
        logger: logger.level
        for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))
    }
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
