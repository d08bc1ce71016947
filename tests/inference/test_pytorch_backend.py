import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map

import detcli
from detcli.config.model import InputConfig
from detcli.inference.backends.pytorch import TorchBackend
from detcli.inference.pipeline import Pipeline
from detcli.media.images import read_image
from detcli.models.checkpoint.card import ModelCard
from detcli.models.checkpoint.model_file import read_model, restore_model
from detcli.transforms.preprocess import preprocess
from tests.models.inputs import input_spec, shown


@pytest.mark.parametrize("rule", ["fit", "letterbox", "stretch", "torchvision"])
def test_the_device_pads_as_numpy_does(yolo_run, rule):
    tensors, card = read_model(yolo_run / "best.safetensors")
    card = ModelCard(
        card.model.replace(input=InputConfig(size=128, resize=rule)), card.classes, card.predict
    )
    model, seen = restore_model(tensors, card, yolo_run), []
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    pixels = np.random.default_rng(0).integers(0, 256, (70, 200, 3), np.uint8)
    input = input_spec(size=128, resize=rule)
    TorchBackend(model, card, torch.device("cpu")).detect([preprocess(pixels, input)], card.predict)
    np.testing.assert_allclose(seen[0][0].permute(1, 2, 0), shown(pixels, input)[0], atol=1e-7)


@pytest.mark.parametrize("run", ["yolo_run", "mask_run"])
@pytest.mark.parametrize(("precision", "pixels"), [("float16", 0.1), ("bfloat16", 0.6)])
def test_half_precision_keeps_float32_coordinates(request, few_shapes, run, precision, pixels):
    folder, photo = request.getfixturevalue(run), few_shapes / "train/train-0001.png"
    settings = {"model.vote_iou": 0.6} if run == "yolo_run" else {}
    whole = detcli.load(folder, settings=settings).predict(photo)
    half = detcli.load(folder, settings=settings | {"predict.precision": precision}).predict(photo)
    assert len(whole) and not np.array_equal(half.scores, whole.scores)
    assert half.boxes.dtype == half.scores.dtype == np.float32
    np.testing.assert_allclose(half.boxes, whole.boxes, atol=pixels)


@pytest.mark.parametrize(
    ("run", "layer"), [("yolo_run", "backbone"), ("mask_run", "mask_branch.head")]
)
def test_a_model_that_overflows_in_float16_goes_on_in_float32(
    request, few_shapes, caplog, run, layer
):
    file = request.getfixturevalue(run) / "best.safetensors"

    def overflow(_layer, _inputs, outputs):
        if torch.is_autocast_enabled("cpu"):
            return tree_map(lambda values: (values.float() * 1e6).half(), outputs)
        return outputs

    def detections(precision):
        tensors, card = read_model(file)
        card = ModelCard(card.model, card.classes, card.predict.replace(precision=precision))
        model = restore_model(tensors, card, file)
        model.get_submodule(layer).register_forward_hook(overflow)
        backend = TorchBackend(model, card, torch.device("cpu"))
        photo = read_image(few_shapes / "train/train-0001.png")
        return Pipeline(backend, card).detect(photo).found.boxes.tolist()

    assert detections("float16") == detections("float32") != []
    assert "overflows in float16" in caplog.text
