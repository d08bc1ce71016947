"""Another dataset is read with the `class_map` that the model was trained with."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import detcli

PINNED = Path(__file__).parents[1] / "promises/v1"
PLAIN, MODEL = PINNED / "run/data/train", PINNED / "yolov2.safetensors"


def run_with(class_map, folder="run"):
    """A run of the pinned model, as if it had been trained with this map."""
    run = Path(shutil.copytree(PINNED / "run", folder))
    shutil.copy(MODEL, run / "best.safetensors")
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["data"]["class_map"] = class_map
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    return run


def dataset_with(**names):
    file = Path(shutil.copytree(PLAIN, "other")) / "annotations.json"
    document = json.loads(file.read_text())
    for category in document["categories"]:
        category["name"] = names.get(category["name"], category["name"])
    file.write_text(json.dumps(document))
    return file.parent


@pytest.fixture(scope="module")
def plain():
    return detcli.evaluate(MODEL, PLAIN)["bbox"]


@pytest.mark.parametrize(
    "names", [{"square": "box"}, {"square": "circle", "circle": "disc"}], ids=["plain", "chained"]
)
def test_old_names_are_renamed_and_new_ones_are_left(cli, plain, names):
    run, other = run_with({old: new for new, old in names.items()}), dataset_with(**names)
    assert cli("eval", "--model", run, "--data", other, "--json").json["bbox"] == plain
    assert detcli.evaluate(run, other)["bbox"] == plain
    assert detcli.evaluate(run, PLAIN)["bbox"] == plain


def test_the_users_map_comes_first(cli):
    run, other = run_with({"box": "square"}), dataset_with(square="box")

    def classes(setting):
        outcome = cli("eval", "--model", run, "--data", other, "--json", "--set", setting)
        return set(outcome.json["bbox"]["per_class"])

    assert classes("data.class_map={}") == {"circle", "box", "triangle"}
    assert classes("data.class_map.box=null") == {"circle", "triangle"}
    assert classes("data.class_map.circle=null") == {"square", "triangle"}


def test_compare_reads_the_labels_as_each_model_did(cli, plain):
    runs = run_with({"box": "square"}), run_with({"box": None}, "without")
    dropped = detcli.evaluate(MODEL, PLAIN, settings={"data.class_map.square": None})["bbox"]
    printed = cli("compare", *runs, "--data", dataset_with(square="box")).out
    wanted = ["bbox", "AP", f"{plain['AP']:.3f}", f"{dropped['AP']:.3f}"]
    assert wanted in [line.split() for line in printed.splitlines()]


def test_audit_finds_what_it_would_under_the_new_names(cli):
    def findings(model, data, out):
        cli("data", "audit", data, "--model", model, "--out", out)
        lines = Path(out, "findings.jsonl").read_text().splitlines()
        return [json.loads(line) | {"image": None} for line in lines]

    run = run_with({"disc": "circle", "box": "square", "roof": "triangle"})
    other = dataset_with(circle="disc", square="box", triangle="roof")
    assert findings(run, other, "a") == findings(MODEL, PLAIN, "b")


@pytest.mark.slow
def test_bench_and_export_use_the_map(cli, plain):
    run, other = run_with({"box": "square"}), dataset_with(square="box")
    (measured,) = cli("bench", "--model", run, "--data", other, "--json").json["models"]
    assert measured["bbox"]["AP"] == pytest.approx(plain["AP"])
    printed = cli("export", "--model", run, "--int8", "--data", other, "--out", "a.onnx").out
    assert f"AP: {plain['AP']:.3f} before" in printed
