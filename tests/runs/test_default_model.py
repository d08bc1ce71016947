"""With no --model, a command takes the last training that gave a validated model."""

import shutil
from pathlib import Path

import pytest

from detcli.runs.default_model import find_model


@pytest.fixture
def train(cli, few_shapes):
    def run(*flags):
        quick = [
            "--config",
            "smoke-yolov2",
            "--set",
            "train.steps=1",
            "--set",
            "train.batch_size=2",
        ]
        return Path(cli("train", *quick, "--data", few_shapes, *flags).out.strip())

    return run


def test_a_run_stopped_before_its_first_validation_displaces_no_finished_one(train):
    finished, stopped = train(), train()
    (stopped / "best.safetensors").unlink()
    assert find_model(None) == finished / "best.safetensors"
    shutil.rmtree(finished)
    assert find_model(None) == stopped / "last.safetensors"


def test_the_last_training_is_found_wherever_it_was_written(cli, train, tmp_path_factory):
    first, elsewhere = train(), train("--out", tmp_path_factory.mktemp("far") / "away")
    assert str(elsewhere) in cli("eval").err
    shutil.rmtree(elsewhere)
    assert find_model(None).parent == first


def test_a_run_beside_the_user_is_found_without_the_cache(train, monkeypatch):
    train()
    train("--out", "my-model")
    monkeypatch.setenv("DETCLI_CACHE", "empty")
    assert find_model(None) == Path("my-model/best.safetensors")


def test_another_projects_training_is_not_taken(cli, train, tmp_path_factory, monkeypatch):
    train("--out", "my-model")
    monkeypatch.chdir(tmp_path_factory.mktemp("other"))
    assert "No model was given" in cli("eval", code=2).err
