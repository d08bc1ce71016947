"""Which model a run keeps, the initial one included."""

import json
from pathlib import Path

import numpy as np
import pytest

from detcli.config.data import DataConfig
from detcli.datasets.splits.build import whole_set
from detcli.datasets.splits.leakage import was_seen
from detcli.models.checkpoint.model_file import read_card
from detcli.training.checkpoint.state import TrainState
from detcli.training.model_selection import select
from tests.datasets.files import write_shapes
from tests.training.processes import as_options, assert_same_weights, metrics, saved_step

LUCK = np.random.default_rng(0).normal(size=(5, 1000))


def kept(aps, noise, first_step=1):
    """All models share the luck of a resample's images. Each later one has `noise` of its own."""
    state, outcomes = TrainState(), []
    for place, ap in enumerate(aps):
        state.step = first_step + place
        own = noise * LUCK[place] if place else 0
        outcomes.append(select(state, ap, (ap + 0.1 * LUCK[0] + own).tolist()))
    return outcomes


def test_a_later_model_is_kept_while_the_lead_is_under_two_standard_errors():
    assert kept([0.52, 0.47], noise=0.03) == [True, True]
    assert kept([0.52, 0.47], noise=0.02) == [True, False]


def test_small_losses_do_not_add_up_unnoticed():
    assert kept([0.52, 0.49, 0.46, 0.43], noise=0.02) == [True, True, False, False]


def test_a_fine_tuned_model_must_reach_the_initial_one_however_noisy_the_figures():
    aps = [0.51, 0.43, 0.53, 0.52, 0.50]
    assert kept(aps, noise=0.3, first_step=0) == [True, False, True, True, False]


def test_one_image_shows_no_lead():
    state = TrainState(step=1)
    assert [select(state, ap, []) for ap in (0.9, 0.6)] == [True, True]


@pytest.fixture
def fine_tune(cli, yolo_run, few_shapes):
    def run(*more, data=few_shapes, code=0, **settings):
        settings = {"steps": 4, "validations": 2, "warmup": 0} | settings
        options = as_options({f"train.{key}": value for key, value in settings.items()})
        start = ("--config", "smoke-yolov2", "--init", yolo_run, "--data", data, "--out", "new")
        return cli("train", *start, *options, *more, code=code)

    return run


def test_the_initial_model_wins_when_fine_tuning_spoils_it(cli, fine_tune, yolo_run, shapes):
    messages = fine_tune("--val", shapes / "val", learning_rate=0.3).err
    assert "stays the best" in messages
    assert_same_weights(yolo_run, Path("new"), "best.safetensors")
    old, new = (read_card(run / "best.safetensors").predict for run in (yolo_run, Path("new")))
    assert (new.score, new.class_scores) == (old.score, old.class_scores)
    first = metrics(Path("new"))[0]
    assert (first["step"], first["kept"]) == (0, True)
    assert cli("eval", "--json").json["bbox"]["AP"] == pytest.approx(first["bbox"]["AP"])


def test_an_initial_model_that_lacks_a_class_does_not_compete(fine_tune):
    fine_tune("--set", "data.class_map={circle: disc}", learning_rate=0.3)
    assert saved_step("new/best.safetensors") > 0


def test_fine_tuning_that_fails_before_it_saves_leaves_the_earlier_run(fine_tune):
    fine_tune(learning_rate=1e-9)
    before = Path("new/best.safetensors").read_bytes()
    fine_tune("--force", "--set", "train.clip_norm=null", learning_rate=1e38, steps=40, code=1)
    assert Path("new/best.safetensors").read_bytes() == before


def test_classes_that_the_new_photos_lack_are_kept_and_the_run_resumes(cli, fine_tune, tmp_path):
    write_shapes(tmp_path / "circles", 10, size=64)
    for file in (tmp_path / "circles").rglob("annotations.json"):
        labels = json.loads(file.read_text())
        labels["categories"] = [each for each in labels["categories"] if each["name"] == "circle"]
        circle = labels["categories"][0]["id"]
        labels["annotations"] = [a for a in labels["annotations"] if a["category_id"] == circle]
        file.write_text(json.dumps(labels))
    messages = fine_tune("--set", "data.class_map={square: null}", data=tmp_path / "circles").err
    assert "These photos have no triangle" in messages
    assert "drops these classes, and will not find them: square" in messages
    cli("train", "--resume", "new", "--set", "train.steps=5")
    assert read_card(Path("new/last.safetensors")).classes == ("circle", "triangle")


def test_with_nothing_held_out_the_last_model_is_the_best(cli, shapes):
    settings = as_options({"data.val_share": 0, "train.steps": 60})
    cli("train", "--config", "smoke-yolov2", "--data", shapes, "--out", "all", *settings)
    card = read_card(Path("all/best.safetensors"))
    assert card.step == 60
    assert was_seen(whole_set(DataConfig(path=shapes), None), card.trained_on).all()
    assert card.predict.score != "auto"
    Path("all/best.safetensors").unlink()
    assert "has been restored" in cli("train", "--resume", "all").err
    assert read_card(Path("all/best.safetensors")).predict == card.predict
