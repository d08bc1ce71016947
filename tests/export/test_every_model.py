"""Export checks its own file against PyTorch, so a command that succeeds has been compared."""

from pathlib import Path

import numpy as np
import pytest

import detcli
from detcli.config.loader import load_config, presets
from tests.training.processes import as_options

PROMISES = Path(__file__).parents[1] / "promises"
PINNED = ["v1/yolov2.safetensors", "v1/run/best.safetensors", "hub/detr.safetensors"]


@pytest.mark.parametrize("model", PINNED)
def test_a_pinned_model_exports(cli, model):
    cli("export", "--model", PROMISES / model, "--out", "m.onnx")
    photo = next(PROMISES.glob("v1/run/data/val/*.png"))
    wanted, found = (
        detcli.load(each).predict(photo, 0.01) for each in (PROMISES / model, "m.onnx")
    )
    assert len(wanted)
    np.testing.assert_allclose(found.scores[:3], wanted.scores[:3], atol=1e-3)


# Those that start from another model are exported as that model is.
@pytest.mark.parametrize("preset", [name for name in presets() if not load_config(name).train.init])
def test_a_preset_exports(cli, few_shapes, preset):
    settings = {
        "train.steps": 1,
        "train.batch_size": 2,
        "train.accumulate": 1,
        "model.input.size": 64,
    }
    model = load_config(preset).model
    if model.backbone.type == "resnet":
        settings |= {"model.backbone.weights": "null", "model.backbone.width": 8}
    if model.family == "maskrcnn":
        settings |= {"model.box_head.samples": 16, "model.rpn.proposals": 20}
        settings |= {"predict.max_detections": 10, "model.box_head.hidden": "[32]"}
    cli("train", "--config", preset, "--data", few_shapes, "--out", "run", *as_options(settings))
    assert "The check passed" in cli("export", "--model", "run", "--out", "m.onnx").err


@pytest.mark.parametrize("stride", [8, 16])
def test_a_backbone_of_two_stages_exports(cli, few_shapes, stride):
    settings = {"model.backbone.stages": 2, "model.stride": stride, "train.steps": 1}
    settings |= {"model.backbone.weights": "null", "model.backbone.width": 8}
    data = ("--data", few_shapes, "--out", "run")
    cli("train", "--config", "yolov2-resnet18", *data, *as_options(settings))
    assert "The check passed" in cli("export", "--model", "run", "--out", "m.onnx").err
