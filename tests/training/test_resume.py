import errno
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch

from detcli.training.learner import Learner
from tests.training.processes import (
    PRESETS,
    as_options,
    assert_same_weights,
    finish,
    metrics,
    saved_step,
    training,
    wait_for_step,
)

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
SETTINGS = {
    "train.steps": 40,
    "train.batch_size": 4,
    "train.checkpoint_every": 7,
    "train.log_every": 2,
    "train.ema": 0.9,
    "augment.mosaic": 0.3,
    "augment.multi_scale": [0.5, 1],
}


@pytest.fixture
def start(few_shapes):
    def arguments(out, preset="smoke-yolov2", data=few_shapes, **changes):
        settings = SETTINGS | {f"train.{key}": value for key, value in changes.items()}
        return ["--config", preset, "--data", data, "--out", out, *as_options(settings)]

    return arguments


@posix_only
@pytest.mark.parametrize("preset", PRESETS)
def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(
    cli, start, tmp_path, one_thread, preset
):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    with training(*start(broken, preset, workers=2)) as process:
        wait_for_step(process, broken, 10)
        process.kill()  # Its workers must not hold the folder's lock.
        process.wait()
        step = saved_step(broken / "state.safetensors")
        with (broken / "metrics.jsonl").open("a") as file:
            file.write('{"step": 99, "lo')
        messages = cli("train", "--resume", broken, "--set", "train.workers=0").err
    assert 7 <= step < 40
    assert f"Resuming at step {step} " in messages
    cli("train", *start(whole, preset))
    assert_same_weights(whole, broken)
    assert_same_weights(whole, broken, "best.safetensors")
    assert metrics(whole) == metrics(broken)


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_saves_and_prints_how_to_resume(cli, start, tmp_path, name):
    run = tmp_path / "my run"
    with training(*start(run, steps=10**6, checkpoint_every=10**6, workers=1)) as process:
        wait_for_step(process, run, 2)
        assert "Another trainer" in cli("train", "--resume", run, code=2).err
        assert "Another trainer" in cli("train", *start(run), "--force", code=2).err
        os.killpg(process.pid, getattr(signal, name))  # to the workers too, as a terminal does
        messages = finish(process, code=130)
    assert (
        f"step {saved_step(run / 'last.safetensors')}. To go on: detcli train --resume '{run}'"
        in messages
    )
    assert "Traceback" not in messages


def test_a_finished_run_says_so_and_can_be_lengthened(cli, start):
    cli("train", *start("run", steps=3))
    Path("run/last.safetensors").unlink()  # as if it was killed between its two files
    assert "already finished" in cli("train", "--resume", "run").err
    assert saved_step("run/last.safetensors") == 3
    assert "Resuming at step 3" in cli("train", "--resume", "run", "--set", "train.epochs=2").err
    assert saved_step("run/last.safetensors") == 6
    starts = json.loads(Path("run/run.json").read_text())["starts"]
    assert (starts[-1]["step"], starts[-1]["seed"], starts[-1]["versions"]["torch"][:4]) == (
        3,
        0,
        torch.__version__[:4],
    )
    assert (
        "cannot change"
        in cli("train", "--resume", "run", "--set", "model.neighbours=false", code=2).err
    )


def test_with_no_state_it_starts_from_the_runs_config(cli, start, tmp_path):
    cli("train", *start("run", steps=3))
    (tmp_path / "again").mkdir()
    shutil.copy("run/config.yaml", "again")
    cli("train", "--resume", "again")
    assert_same_weights(tmp_path / "run", tmp_path / "again")


def test_the_minutes_used_are_saved(cli, few_shapes):
    cli(
        "train",
        "--config",
        "smoke-yolov2",
        "--data",
        few_shapes,
        "--out",
        "run",
        "--set",
        "train.minutes=0.01",
    )
    assert "already finished" in cli("train", "--resume", "run").err
    cli("train", "--resume", "run", "--set", "train.minutes=0.02")
    clock = [
        row["seconds"]
        for row in map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    ]
    assert clock == sorted(clock)
    assert clock[-1] >= 1.2


def test_a_changed_dataset_is_named(cli, start, few_shapes):
    shutil.copytree(few_shapes, "set")
    cli("train", *start("run", data="set", steps=2))
    shutil.copy("set/train/train-0001.png", "set/train/train-0003.png")
    resume = ("train", "--resume", "run", "--set", "train.steps=3")
    assert "changed: training image train/train-0003.png" in cli(*resume, code=2).err
    cli(*resume, "--force")


def fail_at_step(monkeypatch, step, fault):
    real, calls = Learner.train_step, iter(range(1, 10**6))

    def train_step(self, *arguments):
        if next(calls) == step:
            fault(self)
        return real(self, *arguments)

    monkeypatch.setattr(Learner, "train_step", train_step)


def test_a_full_disk_leaves_the_last_checkpoint_whole(cli, start, monkeypatch, tmp_path):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        fail_at_step(patch, 9, lambda _: patch.setattr(Path, "write_bytes", write_half))
        assert "No space left" in cli("train", *start("run", steps=16, validations=1), code=1).err
    assert not list(Path("run").glob(".partial*"))
    assert "Resuming at step 7" in cli("train", "--resume", "run").err


def test_a_non_finite_loss_names_the_images_and_keeps_the_last_good_checkpoint(
    cli, start, monkeypatch
):
    fail_at_step(
        monkeypatch, 14, lambda learner: learner.model.output.conv.bias.data.fill_(torch.nan)
    )
    messages = cli("train", *start("run"), code=1).err
    assert messages.count(".png") == 4
    assert "train.learning_rate" in messages
    assert saved_step("run/state.safetensors") == 7


def test_running_out_of_memory_names_the_settings(cli, start, monkeypatch):
    fail_at_step(monkeypatch, 1, lambda _: torch.empty(2**60, dtype=torch.uint8))
    assert "train.accumulate" in cli("train", *start("run"), code=1).err
