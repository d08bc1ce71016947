import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import detcli
from detcli.config.loader import load_config
from detcli.models.checkpoint.model_file import read_card, read_model, restore_model
from detcli.models.layers.optimize import optimize_for_inference
from tests.models.inputs import input_spec, noise, shown

CLASSES, ANCHORS = 3, "1.2,1.5, 3.1,4.0"
OUTPUTS = 2 * (5 + CLASSES)


def conv(filters, size=3, norm=True, **options):
    options = {"batch_normalize": int(norm), "pad": 1, "activation": "leaky"} | options
    return "convolutional", {"filters": filters, "size": size, "stride": 1} | options


def pool(size=2, stride=2):
    return "maxpool", {"size": size, "stride": stride}


def stock(preset):
    translate = {
        "conv": lambda layer: conv(layer.filters, layer.size),
        "maxpool": lambda layer: pool(layer.size, layer.stride),
        "route": lambda layer: ("route", {"layers": ",".join(map(str, layer.layers))}),
        "reorg": lambda _: ("reorg", {"stride": 2}),
    }
    return [
        translate[layer.type](layer) for layer in load_config(preset).model.backbone.layers[:-1]
    ]


SMALL = [conv(8), pool(), conv(16, stride=2), pool(), conv(16), pool()]
NETWORKS = {
    "yolov2": (stock("yolov2"), (160, 128)),
    "yolov2-tiny": (stock("yolov2-tiny"), (160, 128)),
    "no batch norm": (
        [conv(8, norm=False), pool(), conv(6, 5, False, activation="logistic"), pool(4, 4)],
        (64, 64),
    ),
    "odd sizes": (
        [
            conv(8, stride=2),
            pool(),
            conv(16, pad=0),
            pool(3, 2),
            conv(16, 1),
            pool(2, 1),
            ("route", {"layers": "-1,3"}),
            pool(),
        ],
        (118, 86),
    ),
}


def write_darknet(layers, size=(64, 64), minor=2):
    """Writes net.cfg and net.weights, with seeded values that keep the features at one scale."""
    layers = [*layers, conv(OUTPUTS, 1, norm=False, activation="linear")]
    region = {
        "anchors": ANCHORS,
        "classes": CLASSES,
        "coords": 4,
        "num": 2,
        "softmax": 1,
        "thresh": 0.6,
        "jitter": 0.3,
    }
    sections = [
        ("net", {"width": size[0], "height": size[1], "channels": 3}),
        *layers,
        ("region", region),
    ]
    text = "".join(
        f"[{name}]\n" + "".join(f"{k}={v}\n" for k, v in options.items()) + "\n"
        for name, options in sections
    )
    Path("net.cfg").write_text(text)

    random, values, channels = np.random.default_rng(0), [], [3]
    for name, options in layers:
        inputs = outputs = channels[-1]
        if name == "convolutional":
            outputs, fan_in = options["filters"], inputs * options["size"] ** 2
            values.append(random.normal(0, 0.2, outputs))
            if options["batch_normalize"]:
                values += [
                    random.uniform(0.8, 1.2, outputs),
                    random.normal(0, 0.2, outputs),
                    random.uniform(0.8, 1.2, outputs),
                ]
            values.append(
                random.standard_normal(outputs * fan_in, np.float32) * (1.5 / fan_in) ** 0.5
            )
        elif name == "route":
            outputs = sum(channels[1:][int(source)] for source in options["layers"].split(","))
        channels.append(outputs * 4 if name == "reorg" else outputs)
    header = struct.pack("<3iq" if minor >= 2 else "<4i", 0, minor, 0, 64_000)
    Path("net.weights").write_bytes(header + np.concatenate(values, dtype="<f4").tobytes())


IMPORT = ("import", "darknet", "net.cfg", "net.weights", "--out", "net.safetensors")


@pytest.mark.parametrize(("name", "minor"), list(zip(NETWORKS, (1, 2, 1, 2), strict=True)))
def test_an_imported_network_gives_opencvs_region_output(cli, name, minor):
    layers, (width, height) = NETWORKS[name]
    write_darknet(layers, (width, height), minor)
    assert "letterbox" in cli(*IMPORT).out
    pixels, oracle = (
        noise(1, height, width).pixels,
        cv2.dnn.readNetFromDarknet("net.cfg", "net.weights"),
    )
    oracle.setInput(pixels.numpy())
    wanted = oracle.forward()
    assert wanted[:, 4].std() > 1e-3

    model = restore_model(*read_model(Path("net.safetensors")), Path())
    region, _ = optimize_for_inference(model).region(pixels)
    boxes = region.boxes / torch.tensor(region.boxes.shape[3:1:-1] * 2)
    centred = [(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]]
    table = torch.cat([*centred, region.objectness.sigmoid()[..., None], region.scores], -1)
    ours = table[0].permute(1, 2, 0, 3).flatten(0, 2).numpy()
    # OpenCV zeroes some of the class scores.
    np.testing.assert_allclose(np.where(wanted == 0, 0, ours), wanted, atol=1e-4, rtol=1e-4)


def test_the_letterbox_is_darknets():
    pixels = np.random.default_rng(0).integers(0, 256, (30, 47, 3), np.uint8)
    canvas, _ = shown(pixels, input_spec(size=(64, 64), resize="letterbox"))
    resized = torch.nn.functional.interpolate(
        torch.tensor(pixels / 255).permute(2, 0, 1)[None],
        (40, 64),
        mode="bilinear",
        align_corners=True,
    )
    wanted = np.pad(resized[0].permute(1, 2, 0), ((12, 12), (0, 0), (0, 0)), constant_values=0.5)
    np.testing.assert_allclose(canvas, wanted, atol=1e-6)


def test_an_imported_model_predicts_evaluates_and_fine_tunes(cli, few_shapes):
    write_darknet(SMALL)
    cli(*IMPORT)
    assert detcli.load("net.safetensors").classes == ["0", "1", "2"]
    Path("net.names").write_text("circle\nsquare\ntriangle\n")
    assert "stretch" in cli(*IMPORT, "--names", "net.names", "--resize", "stretch", "--force").out
    assert read_card(Path("net.safetensors")).predict.allow_stacked is False
    cli("predict", few_shapes / "val", "--model", "net.safetensors")
    assert (
        cli("eval", "--model", "net.safetensors", "--data", few_shapes, "--json").json["bbox"]["AP"]
        < 0.2
    )
    tuning = (
        "--config",
        "smoke-yolov2",
        "--init",
        "net.safetensors",
        "--data",
        few_shapes,
        "--set",
        "train.steps=1",
    )
    assert "3 of the 3 classes" in cli("train", *tuning).err


def test_a_backbone_starts_a_training_and_nothing_else(cli, few_shapes):
    write_darknet(SMALL)
    Path("net.weights").write_bytes(Path("net.weights").read_bytes()[: 20 + 4 * 8 * (4 + 27)])
    assert "--backbone-only" in cli(*IMPORT, code=2).err
    cli(*IMPORT, "--backbone-only")
    assert "train --init" in cli("predict", few_shapes, "--model", "net.safetensors", code=2).err
    options = ("--set", "train.steps=1", "--set", "train.freeze=backbone.layers.0", "--out", "run")
    assert (
        "Not loaded"
        in cli(
            "train",
            "--config",
            "smoke-yolov2",
            "--init",
            "net.safetensors",
            "--data",
            few_shapes,
            *options,
        ).err
    )
    first = "backbone.layers.0.conv.weight"
    assert torch.equal(
        load_file("run/last.safetensors")[first], load_file("net.safetensors")[first]
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[maxpool]", "[shortcut]", "line 14: [shortcut] is not supported"),
        ("[region]", "[yolo]", "[yolo] is not supported"),
        ("jitter=0.3", "tree=data/9k.tree", "tree=data/9k.tree in [region] is not supported"),
        ("activation=leaky", "activation=mish", "line 12: activation=mish"),
        ("pad=1", "dilation=2", "line 11: dilation=2"),
        ("classes=3", "classes=4", "should be 18"),
        ("filters=8", "filters=eight", "line 7: filters=eight"),
        ("filters=8", "filters=9", "another cfg"),
    ],
)
def test_a_cfg_that_cannot_be_imported_gets_the_name_and_the_line(cli, old, new, message):
    write_darknet(SMALL)
    Path("net.cfg").write_text(Path("net.cfg").read_text().replace(old, new, 1))
    assert message in cli(*IMPORT, code=2).err
    assert not Path("net.safetensors").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: whole[:-8], "truncated"),
        (lambda whole: whole[:7], "truncated"),
        (lambda whole: whole + bytes(4), "another cfg"),
        (lambda _: b"<!DOCTYPE html><title>Sign in</title>", "web page"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda _: b"PK\3\4" + bytes(40), "does not start as"),
    ],
)
def test_damaged_weights_are_told_apart(cli, damage, message):
    write_darknet(SMALL)
    Path("net.weights").write_bytes(damage(Path("net.weights").read_bytes()))
    assert message in cli(*IMPORT, code=2).err


def test_batch_norm_divides_as_darknet_does_in_training(cli):
    """With a variance of 0, all that is left of sqrt(variance + 1e-5) is the 1e-5."""
    write_darknet([conv(1, 1, activation="linear")])
    values = np.frombuffer(Path("net.weights").read_bytes(), "<f4").copy()
    values[5:12] = [0, 1, 0, 0, 1, 0, 0]  # the bias, scale, mean and variance, and then the kernel
    Path("net.weights").write_bytes(values.tobytes())
    cli(*IMPORT)
    model = restore_model(*read_model(Path("net.safetensors")), Path())
    assert model.backbone.layers[0](torch.ones(1, 3, 1, 1)).item() == pytest.approx(1e-5**-0.5)
