"""`detcli calibrate`."""

from pathlib import Path

import pytest

import detcli

ONNX = Path(__file__).parents[1] / "promises/v1/yolov2.onnx"
OUT = Path("new/sure.safetensors")


@pytest.mark.parametrize("measure", ["recall", "precision"])
def test_eval_and_predict_give_what_calibrate_printed(cli, yolo_run, shapes, measure):
    printed = cli("calibrate", "--model", yolo_run, f"--{measure}", 0.5, "--out", OUT).out
    rows = {words[0]: words[1:] for words in map(str.split, printed.splitlines()) if words}
    counts = detcli.evaluate(OUT, shapes)["threshold"]
    for name, own in counts["per_class"].items():
        threshold, bound, recall, precision = map(float, rows[name][:4])
        assert threshold == own["score"] and 0.5 <= bound < own[measure]
        assert (recall, precision) == pytest.approx((own["recall"], own["precision"]), abs=6e-4)
    found = cli("predict", shapes / "val", "--model", OUT, "--no-draw").out
    assert f"{counts['detections']} objects in 24 images" in found
    assert detcli.evaluate(OUT, shapes)["bbox"] == detcli.evaluate(yolo_run)["bbox"]


def test_an_exported_copy_keeps_the_thresholds(cli, yolo_run, shapes):
    cli("calibrate", "--model", yolo_run, "--recall", 0.5, "--out", OUT)
    cli("export", "--model", OUT, "--out", "sure.onnx")
    source, exported = (detcli.evaluate(file, shapes)["threshold"] for file in (OUT, "sure.onnx"))
    assert exported == source


def test_a_promise_that_cannot_be_shown_writes_no_file(cli, yolo_run):
    error = cli("calibrate", "--model", yolo_run, "--recall", 0.95, "--out", OUT, code=1).err
    assert "circle: too few labels" in error and "images like these would do" in error
    assert not OUT.parent.exists()


def test_training_photos_are_refused(cli, yolo_run):
    words = ("--model", yolo_run, "--split", "train", "--recall", 0.5, "--out", OUT)
    assert "trained on 96 of these 96" in cli("calibrate", *words, code=2).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "either --recall or --precision"),
        (("--recall", 0.9, "--precision", 0.9), "either --recall or --precision"),
        (("--recall", "nan"), "--recall"),
        (("--recall", 95), "not in the range"),
        (("--recall", 0.9, "--out", "a.onnx"), "detcli export"),
        (("--recall", 0.9, "--model", ONNX), "already exported"),
    ],
)
def test_a_wrong_request_is_refused(cli, words, message):
    assert message in cli("calibrate", "--out", OUT, *words, code=2).err
