def test_eval_matches_classes_by_name_and_names_those_of_one_side(cli, yolo_run, shapes):
    def evaluate(class_map, code=0):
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
        evaluate("{}").json["bbox"]["per_class"],
        evaluate("{circle: null, square: box}"),
    )
    assert changed.json["bbox"]["per_class"]["triangle"] == plain["triangle"]
    assert "not scored: circle, square" in changed.err
    assert "score 0: box" in changed.err
    assert "share no name" in evaluate("{circle: a, square: b, triangle: c}", code=2).err


def test_more_objects_than_the_cap_is_a_warning_with_the_setting(cli, yolo_run):
    outcome = cli("eval", "--model", yolo_run, "--set", "predict.max_detections=1", "--json")
    assert outcome.json["max_detections"] == 1
    assert outcome.json["bbox"]["AR100"] < 0.7
    assert "predict.max_detections" in outcome.err
