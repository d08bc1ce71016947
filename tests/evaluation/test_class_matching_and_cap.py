import pytest

from tests.evaluation.cases import evaluate


def test_eval_matches_classes_by_name_and_names_those_of_one_side(cli, yolo_run, shapes):
    def score(class_map, code=0):
        return cli(
            "eval",
            "--model",
            yolo_run,
            "--data",
            shapes / "val",
            "--json",
            "--set",
            f"data.class_map={class_map}",
            code=code,
        )

    plain, changed = (
        score("{}").json["bbox"]["per_class"],
        score("{circle: null, square: box}"),
    )
    assert changed.json["bbox"]["per_class"]["triangle"] == plain["triangle"]
    assert "not scored: circle, square" in changed.err
    assert "score 0: box" in changed.err
    assert "share no name" in score("{circle: a, square: b, triangle: c}", code=2).err


def test_more_objects_than_the_cap_is_a_warning_with_the_setting(cli, yolo_run):
    outcome = cli("eval", "--model", yolo_run, "--set", "predict.max_detections=1", "--json")
    assert outcome.json["max_detections"] == 1
    assert outcome.json["bbox"]["AR100"] < 0.7
    assert "predict.max_detections" in outcome.err


def test_the_cap_for_a_file_of_predictions_follows_the_labels(cli):
    objects = [(0, [10 * (slot % 100), 10 * (slot // 100), 8, 8]) for slot in range(300)]
    metrics, _, _ = evaluate(cli, objects, [(*each, 0.9) for each in objects])
    assert (metrics["bbox"]["AP"], metrics["bbox"]["AR100"]) == pytest.approx((1, 1))
    assert metrics["threshold"]["detections"] == 300
