"""Precision, recall and counts at a threshold."""

import json
from pathlib import Path

import pytest
from safetensors import safe_open

import detcli
from tests.evaluation.cases import box, evaluate, steps, table


def test_the_threshold_the_classes_and_the_confusion_matrix(cli):
    objects = [
        (0, box(0)),
        (0, box(1)),
        (0, box(2)),
        (1, box(3)),
        (1, box(4)),
        (0, box(8), {"iscrowd": 1}),
    ]
    detections = [
        (0, box(0), 0.9),
        (1, box(1), 0.8),
        (0, box(6), 0.75),
        (1, box(3), 0.7),
        (0, box(2), 0.6),
        (1, box(7), 0.2),
        (0, box(8), 0.95),
    ]
    metrics, page, _ = evaluate(cli, objects, detections)
    # Down to 0.6, three of five detections are right, of five objects.
    assert (metrics["threshold"]["score"], metrics["threshold"]["F1"]) == pytest.approx((0.4, 0.6))
    assert metrics["threshold"]["per_class"] == {
        "cat": {
            "objects": 3,
            "detections": 3,
            "precision": 2 / 3,
            "recall": 2 / 3,
            "count_error": 0,
        },
        "dog": {"objects": 2, "detections": 2, "precision": 0.5, "recall": 0.5, "count_error": 0},
    }
    assert table(page, "confusion") == [
        ["cat", "2", "1", ""],
        ["dog", "", "1", "1"],
        ["background", "1", "", ""],
    ]
    assert "2 missed, 2 false" in page


def test_the_report_is_at_the_given_thresholds_and_names_a_starved_class(cli):
    objects = [(slot // 5, box(slot)) for slot in range(10)]
    detections = [(label, b, 0.2 if label else 0.9) for label, b in objects]
    metrics, page, printed = evaluate(cli, objects, detections, "--score", 0.5)
    assert [row["recall"] for row in metrics["threshold"]["per_class"].values()] == [1, 0]
    assert (metrics["threshold"]["score"], metrics["threshold"]["F1"]) == (0.5, 2 / 3)
    assert "predict.class_scores.dog=0.1" in printed and "class_scores.dog=0.1" in steps(page)
    more = ("--score", 0.5, "--set", "predict.class_scores.dog=0.1", "--force")
    metrics, page, _ = evaluate(cli, objects, detections, *more)
    assert metrics["threshold"]["F1"] == 1 and "class_scores" not in steps(page)


def test_training_stores_the_best_threshold_and_predict_uses_it(cli, yolo_run, shapes):
    cli("eval", "--model", yolo_run, "--out", "out")
    best = json.loads(Path("out/metrics.json").read_text())["threshold"]
    with safe_open(yolo_run / "best.safetensors", "pt") as file:
        assert json.loads(file.metadata()["predict"])["score"] == best["score"]
    found = sum(row["detections"] for row in best["per_class"].values())
    assert (
        f"{found} objects in 24 images"
        in cli("predict", shapes / "val", "--model", yolo_run, "--no-draw").out
    )


def test_a_class_threshold_applies_in_predict_unless_a_score_is_given(yolo_run, shapes):
    photo = shapes / "val/val-0001.png"
    plain = detcli.load(yolo_run)
    everything = plain.predict(photo, 0.01)
    label = everything.labels[-1]
    name = plain.classes[label]
    settings = {"predict.score": 0.6, "predict.class_scores": {name: 0.01}}
    detector = detcli.load(yolo_run, settings=settings)
    wanted = everything[(everything.scores > 0.6) | (everything.labels == label)]
    assert detector.predict(photo).scores.tolist() == wanted.scores.tolist()
    assert (detector.predict(photo, 0.6).scores > 0.6).all() and wanted.scores[-1] < 0.6
    with pytest.raises(detcli.DetcliError, match="no class 'circel'; did you mean"):
        detcli.load(yolo_run, settings={"predict.class_scores.circel": 0.1})
