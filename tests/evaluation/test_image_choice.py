"""The photos that a model learnt from are not scored, unless the user asks for them."""

import json
import shutil
from pathlib import Path

import pytest

import detcli
from tests.datasets.files import write_shapes

pytestmark = pytest.mark.slow

NOTICE = "was trained on 20 of these 20 images"


@pytest.fixture(scope="module")
def trained(made_once):
    """A run that held photos out of `set/train`, and a copy of its model file."""

    def fill(folder):
        write_shapes(folder / "set", 20, size=64)
        (folder / "set/val").rename(folder / "set/test")
        run = detcli.train("smoke-yolov2", folder / "set", folder / "run", {"train.steps": 30})
        shutil.copy(run / "best.safetensors", folder / "copy.safetensors")
        settings = {"train.steps": 1, "data.val_path": folder / "set/test"}
        detcli.train("smoke-yolov2", folder / "set/train", folder / "of-all", settings)

    return made_once("held-out", fill)


def test_a_copy_of_the_model_is_scored_on_the_photos_that_its_run_held_out(cli, trained):
    of_run = cli("eval", "--model", trained / "run", "--json").json
    copy, data = trained / "copy.safetensors", trained / "set/train"
    outcome = cli("eval", "--model", copy, "--data", data, "--json", "--out", "out")
    assert outcome.json["bbox"] == of_run["bbox"] == detcli.evaluate(copy, data)["bbox"]
    learnt = (trained / "run/split.csv").read_text().count(",train,")
    assert (outcome.json["images"], outcome.json["training_images"]) == (20 - learnt, 0)
    assert f"Left out the {learnt} images" in outcome.err
    assert f"trained on {learnt} more" in Path("out/report.html").read_text("utf-8")


@pytest.mark.parametrize("folder", ["set", "set/train", "set/test"])
@pytest.mark.parametrize("run", ["run", "of-all"])
def test_a_run_and_a_copy_of_its_model_give_the_same_figures(trained, tmp_path, run, folder):
    copy = shutil.copy(trained / run / "best.safetensors", tmp_path)
    assert detcli.evaluate(copy, trained / folder) == detcli.evaluate(
        trained / run, trained / folder
    )


def test_the_training_split_is_scored_on_request_and_every_output_says_so(cli, trained):
    words = ("eval", "--model", trained / "of-all", "--data", trained / "set", "--split", "train")
    assert NOTICE in cli(*words, "--out", "out", "--min", "bbox.AP=0").out.splitlines()[0]
    assert NOTICE in Path("out/report.html").read_text("utf-8")
    assert json.loads(Path("out/metrics.json").read_text())["training_images"] == 20
    assert detcli.evaluate(trained / "run", split="train")["images"] == 20


@pytest.mark.parametrize("limit", [("--min", "bbox.AP=0"), ("--max", "bbox.AP=1")])
def test_no_limit_is_met_by_accident_on_training_photos(cli, trained, limit):
    words = ("eval", "--model", trained / "of-all", "--data", trained / "set/train")
    assert NOTICE in cli(*words).out
    assert "No limit counts as met" in cli(*words, *limit, code=1).err


def test_the_photos_that_a_parent_model_learnt_from_count_too(cli, trained):
    words = ("--init", trained / "of-all", "--set", "train.steps=1", "--out", "child")
    write_shapes(Path("more"), 8, size=96)
    cli("train", "--data", "more", *words)
    assert NOTICE in cli("eval", "--model", "child", "--data", trained / "set/train").out
