"""Cross-validation."""

import csv
import json
import os
import shutil
import signal
import statistics
from pathlib import Path

import pytest

import detcli
from detcli.models.checkpoint.model_file import read_card, read_model
from detcli.models.checkpoint.weights import write_tensors
from detcli.runs.default_model import find_model
from tests.datasets.files import write_shapes
from tests.training.processes import as_options, assert_same_weights, saved_step
from tests.training.test_resume import fail_at_step, posix_only


@pytest.fixture(scope="module")
def run(shapes, made_once):
    settings = {"train.steps": 80, "train.folds": 3}
    return made_once("folds", lambda out: detcli.train("smoke-yolov2", shapes, out, settings))


def images(run, side):
    with (run / "split.csv").open() as file:
        return [row["image"] for row in csv.DictReader(file) if row["split"] == side]


def test_each_photo_is_held_out_once_and_the_final_model_learns_all(run, shapes):
    photos = sorted(file.relative_to(shapes).as_posix() for file in shapes.rglob("*.png"))
    folds = [run / f"fold-{number}" for number in (1, 2, 3)]
    assert sorted(name for fold in folds for name in images(fold, "val")) == photos
    for fold in folds:
        assert sorted(images(fold, "train") + images(fold, "val")) == photos
    assert (sorted(images(run, "train")), images(run, "val")) == (photos, [])
    assert [saved_step(each / "best.safetensors") for each in (*folds, run)] == [80] * 4


def test_the_pooled_figures_agree_with_each_folds_own_evaluation(cli, run):
    pooled = json.loads((run / "folds.json").read_text())
    own = [cli("eval", "--model", run / f"fold-{n}", "--json").json for n in (1, 2, 3)]
    aps = [figures["bbox"]["AP"] for figures in own]
    assert [fold["bbox"]["AP"] for fold in pooled["folds"]] == pytest.approx(aps, abs=1e-3)
    assert pooled["spread"]["bbox"]["AP"] == pytest.approx(statistics.stdev(aps), abs=1e-3)
    assert pooled["threshold"]["objects"] == sum(each["threshold"]["objects"] for each in own)
    low, high = pooled["intervals"]["bbox"]["AP"]
    assert 0 < low < pooled["bbox"]["AP"] < high


def test_the_final_model_has_the_folds_thresholds_and_eval_gives_their_figures(cli, run):
    pooled = json.loads((run / "folds.json").read_text())
    for file in ("best.safetensors", "last.safetensors"):
        predict = read_card(run / file).predict
        by_class = {name: own["score"] for name, own in pooled["threshold"]["per_class"].items()}
        assert (predict.score, predict.class_scores) == (pooled["threshold"]["score"], by_class)
    figures = cli("eval", "--model", run, "--json", "--out", "report").json
    assert figures["bbox"]["AP"] == pytest.approx(pooled["bbox"]["AP"], abs=1e-3)
    assert figures["threshold"]["objects"] == pooled["threshold"]["objects"]
    assert f"{pooled['bbox']['AP']:.3f}" in cli("compare", run).out


def test_the_audit_asks_the_folds_and_not_the_final_model(cli, run, shapes, yolo_run):
    def findings(model, out):
        cli("data", "audit", shapes, "--model", model, "--out", out)
        return Path(out, "findings.jsonl").read_text()

    shutil.copytree(run, "swapped")
    other_weights, _ = read_model(yolo_run / "best.safetensors")
    card = read_card(run / "best.safetensors")
    write_tensors(Path("swapped/best.safetensors"), other_weights, card.to_metadata())
    shutil.copy(run / "best.safetensors", "alone.safetensors")
    assert findings(run, "a") == findings("swapped", "b") != findings("alone.safetensors", "c")


def test_calibration_rests_on_every_photo(cli, run, shapes):
    outcome = cli("calibrate", "--model", run, "--recall", 0.5, "--out", "strict.safetensors")
    assert f"On these {len(list(shapes.rglob('*.png')))} images" in outcome.out
    assert read_card(Path("strict.safetensors")).step == 80


@pytest.fixture
def start(tmp_path):
    write_shapes(tmp_path / "set", 10, size=64)

    def arguments(out, folds=2):
        settings = as_options({"train.steps": 6, "train.batch_size": 4})
        data = ["--data", tmp_path / "set", "--folds", folds]
        return ["train", "--config", "smoke-yolov2", *data, "--out", out, *settings]

    return arguments


@posix_only
@pytest.mark.parametrize("step", [3, 9, 15])
def test_a_run_stopped_in_any_part_ends_as_an_unbroken_one(cli, start, monkeypatch, step):
    with monkeypatch.context() as patch:
        fail_at_step(patch, step, lambda _: os.kill(os.getpid(), signal.SIGINT))
        assert "detcli train --resume broken\n" in cli(*start("broken"), code=130).err
    assert "cannot change" in cli("train", "--resume", "broken", "--folds", 3, code=2).err
    cli("train", "--resume", "broken")
    cli(*start("whole"))
    for part in ("fold-1", "fold-2", ""):
        assert_same_weights(Path("whole", part), Path("broken", part))
    assert Path("whole/folds.json").read_text() == Path("broken/folds.json").read_text()


@posix_only
def test_a_dataset_that_changes_between_folds_is_named(cli, start, monkeypatch):
    with monkeypatch.context() as patch:
        fail_at_step(patch, 9, lambda _: os.kill(os.getpid(), signal.SIGINT))
        cli(*start("run"), code=130)
    with pytest.raises(detcli.DetcliError, match="No model"):
        find_model(None)  # A fold is nobody's model.
    shutil.copy("set/train/train-0001.png", "set/train/train-0003.png")
    assert "train-0003.png" in cli("train", "--resume", "run", code=2).err


def test_a_greater_length_applies_to_every_fold_and_force_replaces_them_all(cli, start):
    cli(*start("run", folds=3))
    cli("train", "--resume", "run", "--set", "train.steps=8")
    assert {saved_step(file) for file in Path("run").rglob("last.safetensors")} == {8}
    cli(*start("run", folds=2), "--force")
    assert [folder.name for folder in sorted(Path("run").glob("fold-*"))] == ["fold-1", "fold-2"]


def test_too_many_folds_are_refused_before_anything_is_replaced(cli, start):
    cli(*start("run"))
    before = Path("run/best.safetensors").read_bytes()
    assert "fewer folds" in cli(*start("run", folds=90), "--force", code=2).err
    assert Path("run/best.safetensors").read_bytes() == before
