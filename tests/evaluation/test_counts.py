"""Precision, recall and counts at the thresholds."""

import csv
import json
from pathlib import Path

import pytest
from safetensors import safe_open

import detcli
from tests.evaluation.cases import box, evaluate, steps, table

PINNED = Path(__file__).parents[1] / "promises/v1"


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
        name: {"score": pytest.approx(0.4), "objects": count, "detections": count}
        | {"precision": share, "recall": share, "count_error": 0, "relative_count_error": 0}
        for name, count, share in [("cat", 3, 2 / 3), ("dog", 2, 0.5)]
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


def test_training_stores_thresholds_and_predict_uses_them(cli, yolo_run, shapes):
    cli("eval", "--model", yolo_run, "--out", "out")
    best = json.loads(Path("out/metrics.json").read_text())["threshold"]
    with safe_open(yolo_run / "best.safetensors", "pt") as file:
        stored = json.loads(file.metadata()["predict"])
    assert stored["score"] == best["score"]
    assert stored["class_scores"] == {name: row["score"] for name, row in best["per_class"].items()}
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


def test_the_error_of_the_counts_is_printed_and_classes_do_not_cancel(cli):
    """Of three cats and a dog, one cat is taken for a dog."""
    objects = [(0, box(0)), (0, box(1)), (0, box(2)), (1, box(3))]
    detections = [(slot // 2, box(slot), 0.9) for slot in range(4)]
    metrics, page, printed = evaluate(cli, objects, detections, "--score", 0.5)
    rows = [line.split() for line in printed.splitlines()]
    assert ["cat", "0.500", "3", "1", "2", "0", "1.00", "33.3%"] in rows
    assert ["dog", "0.500", "1", "0", "2", "1", "1.00", "100.0%"] in rows
    assert ["all", "classes", "-", "4", "1", "4", "1", "2.00", "50.0%"] in rows
    assert "Counted at the threshold 0.5: 3 right, 1 false and 1 missed," in printed
    assert "off by 2.00 on average, which is 50.0% of its objects" in page
    words = ("eval", "--predictions", "r.json", "--data", "set/truth.json", "--json")
    assert cli(*words, "--score", 0.5).json["threshold"] == metrics["threshold"]


def test_several_thresholds_are_not_called_one(cli):
    objects, detections = [(0, box(0)), (1, box(1))], [(0, box(0), 0.9), (1, box(1), 0.3)]
    thresholds = ("--score", 0.5, "--set", "predict.class_scores.dog=0.2")
    _, page, printed = evaluate(cli, objects, detections, *thresholds)
    assert "at each class's threshold, from 0.2 to 0.5: 2 right" in printed
    assert [row[1] for row in table(page, "outcomes")] == ["0.500", "0.200"]


def test_coco_results_are_counted_at_the_best_threshold_and_say_so(cli):
    _, _, printed = evaluate(cli, [(0, box(0))], [(0, box(0), 0.8), (0, box(1), 0.4)])
    assert "at the threshold 0.6: 1 right, 0 false" in printed and "flatters" in printed


def test_a_file_keeps_its_duplicates_and_is_counted_past_the_cap_of_ap(cli, greedy_removal):
    metrics, _, _ = evaluate(cli, [(0, box(0))], [(0, box(0), 0.9)] * 120, "--score", 0.5)
    assert (metrics["max_detections"], metrics["threshold"]["detections"]) == (100, 120)


def assert_counts_equal_predicts(cli, model, *options):
    """Return how many objects are counted."""
    data, words = PINNED / "run/data/train", ("--model", PINNED / model, *options)
    cli("predict", data, *words, "--no-draw", "--out", "found", "--force")
    with Path("found/images.csv").open(encoding="utf-8-sig") as file:
        images = list(csv.DictReader(file))
    labels = json.loads((data / "annotations.json").read_text())
    ids = {image["file_name"]: image["id"] for image in labels["images"]}
    pairs = [(entry["image_id"], entry["category_id"]) for entry in labels["annotations"]]
    of_model = cli("eval", "--data", data, "--json", *words).json["threshold"]
    of_file = cli("eval", "--data", data, "--json", "--predictions", "found/predictions.jsonl")
    for category in labels["categories"]:
        found = [int(row[f"count {category['name']}"]) for row in images]
        true = [pairs.count((ids[Path(row["image"]).name], category["id"])) for row in images]
        error = sum(abs(a - b) for a, b in zip(found, true, strict=True)) / len(images)
        for figures in (of_model, of_file.json["threshold"]):
            own = figures["per_class"][category["name"]]
            assert (own["detections"], own["count_error"]) == (sum(found), error)
    return of_model["detections"]


@pytest.mark.parametrize("model", ["yolov2.safetensors", "run"])
def test_the_counts_are_those_of_predict_and_ap_keeps_the_duplicates(cli, request, model):
    thresholds = ("--score", 0.02, "--set", "predict.class_scores={circle: 0.3, square: 0.01}")
    words = ("eval", "--model", PINNED / model, "--data", PINNED / "run/data/train", "--json")
    count, ap = assert_counts_equal_predicts(cli, model, *thresholds), cli(*words).json["bbox"]
    request.getfixturevalue("greedy_removal")
    assert 0 < assert_counts_equal_predicts(cli, model, *thresholds) < count
    assert cli(*words).json["bbox"] == ap


def test_the_cap_of_ap_does_not_cut_a_models_counts(cli, monkeypatch):
    monkeypatch.setattr("detcli.results.predictions._COCO_CAP", 6)
    assert assert_counts_equal_predicts(cli, "yolov2.safetensors", "--score", 0.002) > 6 * 8
