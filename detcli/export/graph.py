"""A model's detection stage as an ONNX graph."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import torch
from google.protobuf.message import DecodeError
from onnxscript import ir
from torch import Tensor

from detcli.errors import DetcliError
from detcli.export.stages import WholeStage, static_stage
from detcli.export.translations import OPSET, STATIC_TRANSLATIONS, TRANSLATIONS
from detcli.inference.backends.onnx_runtime import INPUTS, WANTED
from detcli.models.checkpoint.card import ModelCard
from detcli.models.interface import Model
from detcli.transforms.geometry import place, square_input

# The exporter takes a side of one cell for a constant. From this many size divisors on, even the
# coarsest level has more.
_SMALLEST_TRACED_SIDE = 4


def write_graph(model: Model, card: ModelCard, path: Path, is_static: bool) -> None:
    """`model` has its batch norm folded."""
    graph = (_static_graph if is_static else _whole_graph)(model, card)
    for node in graph.graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with the paths of this machine.
    preprocessing = {
        **card.model.input.model_dump(),
        "pad_value": card.model.input_spec.pad_colour,
        "pad_multiple": card.model.input_spec.size_divisor,
    }
    graph.metadata_props.update(
        card.to_metadata(),
        preprocessing=json.dumps(preprocessing),
        score_threshold=str(card.predict.threshold),
    )
    ir.save(graph, path)


def _usual_canvas(card: ModelCard) -> tuple[int, int]:
    input = card.model.input_spec
    input = square_input(input) if card.predict.tile_side else input
    return place((input.size[1], input.size[0]), input).canvas


def _whole_graph(model: Model, card: ModelCard) -> ir.Model:
    canvas, free = _usual_canvas(card), torch.export.Dim.DYNAMIC
    if min(canvas) < (least := _SMALLEST_TRACED_SIDE * card.model.input_spec.size_divisor):
        canvas = (canvas[0] + least, canvas[1] + least)
    all_classes = torch.ones(len(card.classes), dtype=torch.bool)
    traced = _traced(
        WholeStage(model, card.predict),
        (torch.rand(1, 3, *canvas), torch.tensor(canvas), torch.tensor(0.0), all_classes),
        input_names=[*INPUTS, WANTED],
        dynamic_shapes=({2: free, 3: free}, None, None, None),
        custom_translation_table=TRANSLATIONS,
    )
    graph = traced.graph
    graph.inputs[-1].const_value = ir.tensor(all_classes.numpy(), name=WANTED)
    graph.register_initializer(graph.inputs[-1])
    for value, axes in [
        (graph.inputs[0], {2: "height", 3: "width"}),
        *((v, {0: "detections"}) for v in graph.outputs),
    ]:
        assert value.shape is not None
        value.shape = ir.Shape([axes.get(axis, side) for axis, side in enumerate(value.shape)])
    return traced


def _static_graph(model: Model, card: ModelCard) -> ir.Model:
    return _traced(
        static_stage(model, card.predict),
        (torch.rand(1, 3, *_usual_canvas(card)),),
        input_names=INPUTS[:1],
        custom_translation_table=STATIC_TRANSLATIONS,
    )


def _traced(stage: Any, example: tuple[Tensor, ...], **options: Any) -> ir.Model:
    with _quiet(), _explaining_failure():
        program = torch.onnx.export(
            stage.eval(),
            example,
            output_names=stage.output_names,
            opset_version=OPSET,
            verbose=False,
            **options,
        )
    assert program is not None
    return program.model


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
