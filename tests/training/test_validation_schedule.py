"""When a run is validated."""

import json
from pathlib import Path


def test_a_run_with_no_time_to_validate_still_has_a_curve(cli, shapes):
    settings = ("--set", "train.minutes=0.05", "--set", "train.validations=10")
    cli("train", "--config", "smoke-yolov2", "--data", shapes, "--out", "run", *settings)
    rows = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    points = [row["step"] for row in rows if "subset" in row]
    assert len(points) >= 3 and points[-1] == rows[-1]["step"]
    assert sum("bbox" in row for row in rows) == 1
