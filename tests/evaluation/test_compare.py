"""`detcli compare`."""

import shutil
from pathlib import Path

import pytest

import detcli

MASK_RCNN_RUN = Path(__file__).parents[1] / "promises/v1/run"


@pytest.fixture(scope="module")
def poor_runs(few_shapes, made_once):
    """Two runs of two steps, which differ in the learning rate. One's name is matplotlib markup."""

    def train(folder):
        for name, rate in (("_$a$", 0.001), ("b", 0.002)):
            settings = {"train.steps": 2, "train.learning_rate": rate}
            detcli.train("smoke-yolov2", few_shapes, folder / name, settings)

    folder = made_once("poor-runs", train)
    return [folder / "_$a$", folder / "b"]


def test_compare_shows_metrics_and_the_settings_that_differ(cli, poor_runs):
    runs = [shutil.copytree(run, run.name) for run in poor_runs]
    rows = [line.split() for line in cli("compare", *runs, "--out", "c").out.splitlines()]
    settings = [row for row in rows if row and "." in row[0]]
    assert settings == [["train.learning_rate", "0.001", "0.002"]]
    assert [
        "bbox",
        "AP50",
        *(f"{detcli.evaluate(run)['bbox']['AP50']:.3f}" for run in runs),
    ] in rows
    assert Path("c/comparison.png").stat().st_size > 10_000


def test_compare_leaves_out_the_settings_that_only_one_family_has(cli, poor_runs):
    table = cli("compare", poor_runs[1], MASK_RCNN_RUN).out
    assert "model.family" in table and "model.rpn" not in table and "model.loss" not in table


def test_compare_on_the_same_images_tells_a_lead_from_noise(cli, yolo_run, shapes, poor_runs):
    shutil.copytree(poor_runs[1], "poor")
    twin = shutil.copytree(yolo_run, "twin")
    assert "different images" in cli("compare", "poor", twin).err
    assert "different images" not in cli("compare", yolo_run, twin).err

    lines = cli("compare", "poor", twin, yolo_run, "--data", shapes).out.splitlines()
    verdicts = {tuple(line.split()[:3]): line for line in lines if " leads " in line}
    assert verdicts["twin", "leads", "poor"].endswith("beyond noise.")
    assert verdicts["twin", "leads", str(yolo_run)].endswith("0.000 to 0.000): within noise.")
    alone = cli("eval", "--model", twin, "--json").json["bbox"]["AP"]
    assert f"{alone:.3f}" in next(line for line in lines if line.startswith("bbox AP "))


def test_compare_leaves_out_what_any_model_was_trained_on(cli, yolo_run, shapes):
    cli("data", "merge", shapes / "train", shapes / "val", "--out", "all")
    model = yolo_run / "best.safetensors"
    assert "the 24 images that none" in cli("compare", model, model, "--data", "all").err
