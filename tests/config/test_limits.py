"""Absurd sizes in a config or a model file are refused before any memory is spent on them."""

import json

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.outputs.test_overwrite_guard import V1


@pytest.mark.parametrize(
    "setting",
    [
        "model.mask_head.convs=10000000",
        "model.pyramid.width=1000000000",
        "model.rpn.samples=" + "9" * 30,
        "train.batch_size=100000000",
        "train.seed=" + "1" * 23,
        "train.workers=100000",
        "data.generate=1000000000",
        "augment.scale=[1, 1e9]",
    ],
)
def test_a_setting_past_its_limit_is_named(cli, setting):
    message = cli("train", "--config", "smoke-maskrcnn", "--set", setting, code=2).err
    assert setting.partition("=")[0] in message and "less than" in message


def test_layers_that_add_up_to_too_many_weights_are_refused(cli):
    wide = ("--set", "model.mask_head.width=60000", "--data", V1 / "run/data")
    assert "1,000,000,000 weights" in cli("train", "--config", "smoke-maskrcnn", *wide, code=2).err


def with_mask_head(**changes):
    def change(metadata):
        model = json.loads(metadata["model"])
        return {"model": json.dumps(model | {"mask_head": model["mask_head"] | changes})}

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (with_mask_head(convs=10_000_000), "mask_head.convs cannot be"),
        (with_mask_head(convs=64, width=60_000), "1,000,000,000 weights"),
        (lambda _: {"model": "[" * 100_000}, "damaged metadata"),
        (lambda _: {"classes": "[" * 100_000 + "]" * 100_000}, "damaged metadata"),
        (lambda _: {"classes": "[]"}, "damaged metadata"),
        (lambda _: {"format_version": "9" * 5000}, "Upgrade detcli"),
    ],
)
def test_a_model_file_past_a_limit_is_named(cli, change, cause):
    source = V1 / "run/best.safetensors"
    with safe_open(source, "pt") as file:
        save_file(load_file(source), "m.safetensors", file.metadata() | change(file.metadata()))
    message = cli("predict", V1 / "run/data", "--model", "m.safetensors", code=2).err
    assert "m.safetensors" in message and cause in message
