"""What users expect of a trainer."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import detcli
from detcli.config.augment import AugmentConfig
from detcli.config.train import TrainConfig
from detcli.training.optim.schedule import lr_factor
from detcli.transforms.batches import Batches
from tests.datasets.files import OBJECTS, Read, lay_out, voc
from tests.models.inputs import input_spec
from tests.training.processes import (
    PRESETS,
    as_options,
    assert_same_weights,
    finish,
    metrics,
    saved_step,
    training,
)


@pytest.fixture
def train(few_shapes, tmp_path):
    def run(name, preset="smoke-yolov2", **settings):
        return detcli.train(
            preset, few_shapes, tmp_path / name, {f"train.{k}": v for k, v in settings.items()}
        )

    return run


def weights(run):
    return load_file(Path(run, "last.safetensors"))


@pytest.mark.parametrize(
    ("run", "tensor", "shared", "rows"),
    [("yolo_run", "output.conv.weight", 5, 8), ("mask_run", "box_head.logits.weight", 1, 4)],
)
def test_fine_tuning_takes_the_architecture_and_keeps_the_rows_of_known_classes(
    cli, request, few_shapes, run, tensor, shared, rows
):
    source = request.getfixturevalue(run)
    settings = [
        "data.class_map={circle: null, triangle: roof}",
        "train.steps=1",
        "train.learning_rate=1e-12",
    ]
    options = [word for setting in settings for word in ("--set", setting)]
    outcome = cli(
        "train",
        "--config",
        "yolov2-tiny",
        "--init",
        source,
        "--data",
        few_shapes,
        "--out",
        "new",
        *options,
    )
    assert "they are new: the classes roof" in outcome.err
    old, new = (
        weights(source)[tensor].unflatten(0, (-1, rows)),
        weights("new")[tensor].unflatten(0, (-1, rows - 1)),
    )
    torch.testing.assert_close(new[:, : shared + 1], old[:, [*range(shared), shared + 1]])
    assert not torch.allclose(new[:, -1], old[:, -1])


def test_frozen_layers_and_their_statistics_stay_as_they_were(train):
    short, long = (
        weights(train(f"r{steps}", steps=steps, freeze="backbone.layers.[01]")) for steps in (1, 3)
    )
    same = {name.rsplit(".", 2)[0] for name in short if torch.equal(short[name], long[name])}
    assert same == {"backbone.layers.0", "backbone.layers.1"}


def test_the_average_follows_its_formula(train):
    plain = {"schedule": "drops", "drops": [], "warmup": 0}
    first, second = (weights(train(f"r{steps}", steps=steps, **plain)) for steps in (1, 2))
    averaged = weights(train("ema", steps=2, ema=0.05, **plain))
    for name in ("output.conv.weight", "backbone.layers.0.norm.running_mean"):
        torch.testing.assert_close(averaged[name], 0.05 * first[name] + 0.95 * second[name])


@pytest.mark.parametrize("preset", PRESETS)
def test_accumulation_gives_the_gradient_of_the_whole_batch(train, preset):
    settings = {
        "steps": 1,
        "batch_size": 5,
        "freeze": "*.norm",
        "optimizer": "sgd",
        "learning_rate": 1,
        "warmup": 0,
    }
    assert_same_weights(
        *(train(f"r{n}", preset, accumulate=n, **settings) for n in (1, 3)), tolerance=1e-4
    )


def test_clipping_bounds_the_step(train):
    settings = {
        "steps": 1,
        "freeze": "*.norm",
        "optimizer": "sgd",
        "warmup": 0,
        "weight_decay": 0,
        "clip_norm": 0.5,
    }
    slow, fast = (weights(train(f"r{rate}", learning_rate=rate, **settings)) for rate in (1, 2))
    assert torch.cat(
        [(fast[name] - slow[name]).flatten() for name in slow]
    ).norm() == pytest.approx(0.5, rel=1e-3)


@pytest.mark.parametrize("preset", PRESETS)
def test_mixed_precision_gives_nearly_the_same_loss(train, preset):
    exact, mixed = (
        metrics(train(p, preset, steps=1, precision=p))[0]["loss"] for p in ("float32", "bfloat16")
    )
    assert mixed == pytest.approx(exact, rel=0.1)
    assert mixed != exact


def test_it_stops_early_when_validation_stops_improving(train):
    run = train("r", steps=100, validations=50, patience=2, learning_rate=1e-12, freeze="*.norm")
    assert saved_step(run / "last.safetensors") == 6


def test_images_of_a_rare_class_are_drawn_more_often(tmp_path):
    for number in range(16):
        lay_out(
            tmp_path,
            {f"{number:02}.jpg": None, f"{number:02}.xml": voc(objects=[OBJECTS[number == 0]])},
        )
    config = TrainConfig(batch_size=1, repeat_rare_below=0.5625)  # sqrt(0.5625 * 16) is 3
    batches = Batches(Read(tmp_path).only, input_spec(size=64), AugmentConfig(), config, False)
    shown = Counter(
        np.concatenate(
            [batches.image_indices(step) for step in range(batches.steps_per_epoch)]
        ).tolist()
    )
    assert shown == {0: 3, **dict.fromkeys(range(1, 16), 1)}


def test_tensorboard_gets_the_logged_figures(train):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = train("r", steps=2, validations=1, tensorboard=True)
    (event,) = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("losses/box")
    assert (event.step, event.value) == (2, pytest.approx(metrics(run)[0]["losses"]["box"]))


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [("cosine", [0.01, 0.5, 0]), ("linear", [0.01, 0.5, 0]), ("drops", [0.01, 1, 0.01])],
)
def test_the_schedules_at_start_middle_and_end(schedule, factors):
    assert [lr_factor(at, TrainConfig(schedule=schedule)) for at in (0, 0.5, 1)] == pytest.approx(
        factors
    )


def test_random_weights_on_a_small_set_name_the_quick_preset(cli, few_shapes):
    small = (
        "--set",
        "model.input.size=64",
        "--set",
        "train.steps=1",
        "--set",
        "train.batch_size=4",
    )
    assert (
        "yolov2-resnet18"
        in cli("train", "--config", "yolov2-tiny", "--data", few_shapes, *small).err
    )


def test_a_backbone_narrower_than_a_vector_trains(few_shapes, tmp_path):
    """In a process of its own: PyTorch's strided 1x1 convolution would corrupt the heap."""
    settings = as_options({"model.backbone.width": 4, "train.steps": 20, "train.validations": 1})
    data = ("--data", few_shapes, "--out", tmp_path)
    with training("--config", "smoke-maskrcnn", *data, *settings) as process:
        finish(process)
    assert saved_step(tmp_path / "last.safetensors") == 20
