"""Two real gloo processes."""

import os
import signal
import sys
from pathlib import Path

import pytest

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

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds the ranks through /proc")


@pytest.mark.parametrize("preset", PRESETS)
def test_the_gradient_is_one_processs_even_when_the_other_has_no_objects(
    cli, tmp_path, sparse_shapes, preset
):
    # After one plain step of SGD at rate 1, weights differ by as much as the gradients do.
    settings = {
        "steps": 1,
        "batch_size": 2,
        "freeze": "'*.norm'",
        "optimizer": "sgd",
        "learning_rate": 1,
        "warmup": 0,
        "clip_norm": "null",
    }
    arguments = [
        "--config",
        preset,
        *sparse_shapes,
        *as_options({f"train.{k}": v for k, v in settings.items()}),
    ]
    with training(*arguments, "--out", tmp_path / "two", "--devices", 2) as process:
        cli("train", *arguments, "--out", "one")
        finish(process)
    assert_same_weights(tmp_path / "one", tmp_path / "two", tolerance=1e-4)
    assert metrics(tmp_path / "two")[0]["losses"] == pytest.approx(
        metrics(tmp_path / "one")[0]["losses"], rel=1e-4
    )


def test_a_dead_process_ends_the_job_and_the_run_resumes_on_any_number(
    cli, tmp_path, few_shapes, mask_run, one_thread
):
    run = tmp_path / "run"
    settings = {
        "train.steps": 10**6,
        "train.checkpoint_every": 3,
        "train.log_every": 1,
        "train.learning_rate": 1e-4,
        "data.val_split": "train",
    }
    start = ["--config", "smoke-maskrcnn", "--init", mask_run, "--data", few_shapes, "--out", run]
    with training(*start, *as_options(settings), "--devices", 2) as process:
        wait_for_step(process, run, 4)
        ranks = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        os.kill(int(ranks[-1]), signal.SIGKILL)
        finish(process, code=1)
    step = saved_step(run / "state.safetensors")
    assert (
        f"Resuming at step {step}"
        in cli("train", "--resume", run, "--set", f"train.steps={step + 2}").err
    )

    with training("--resume", run, "--set", f"train.steps={step + 4}", "--devices", 2) as process:
        assert finish(process).count("Resuming at step") == 1
    assert [row["step"] for row in metrics(run) if "loss" in row] == list(range(1, step + 5))
    sharded, whole = (
        metrics(run)[-1],
        cli("eval", "--model", run / "last.safetensors", "--json").json,
    )
    assert whole["segm"]["AP"] > 0.5
    for kind in ("bbox", "segm"):
        assert sharded[kind] == {name: whole[kind][name] for name in sharded[kind]}
