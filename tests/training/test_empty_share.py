"""A model remembers how many of its training photos had no objects."""

import json
from pathlib import Path

import pytest

from detcli.inference.load_pipeline import load_pipeline
from detcli.models.checkpoint.model_file import read_card
from detcli.results.sinks import review

EARLIER_MODEL = Path(__file__).parents[1] / "promises/v1/yolov2.safetensors"


def test_the_share_goes_from_the_labels_to_the_model_its_export_and_the_review(
    cli, few_shapes, monkeypatch
):
    document = json.loads((few_shapes / "train/annotations.json").read_text())
    document["annotations"] = [entry for entry in document["annotations"] if entry["image_id"] <= 2]
    Path("survey.json").write_text(json.dumps(document))
    data = ["--data", "survey.json", "--images", few_shapes / "train", "--set", "data.val_share=0"]
    cli("train", "--config", "smoke-yolov2", *data, "--set", "train.steps=1", "--out", "run")
    assert read_card(Path("run/last.safetensors")).empty_share == pytest.approx(8 / 10)
    cli("export", "--model", "run", "--out", "model.onnx")
    assert load_pipeline(Path("model.onnx"), "cpu", {}).card.empty_share == pytest.approx(8 / 10)

    shares = []
    monkeypatch.setattr(review, "chance_of_a_miss", lambda share: shares.append(share) or 1)
    cli("predict", next(few_shapes.glob("val/*.png")), "--model", "model.onnx")
    assert shares == [pytest.approx(8 / 10)]


def test_an_earlier_model_does_not_know():
    assert read_card(EARLIER_MODEL).empty_share is None
