import json
from pathlib import Path

import pytest

from detcli.results.prediction_record import PredictionRecord
from tests.inference.test_predict_frames import PHOTO
from tests.tracking.scenes import seen

FRAME = {"image": "a.mp4", "frame": 3, "time": 0.12, "width": 9, "height": 7, "detections": []}


@pytest.mark.parametrize(
    "keys",
    [
        FRAME,
        {"image": "caf\udce9.png", "width": 9, "height": 7, "detections": [seen(5) | {"id": 1}]},
        {"image": "a.png", "detections": [], "camera": "north"},
    ],
)
def test_a_line_is_written_as_it_was_read(keys):
    line = json.dumps(keys) + "\n"
    assert PredictionRecord.from_line(line, "here").to_line() == line


@pytest.fixture
def refusal(cli):
    """What a command says of a file whose third line is the dataset's photo, with some change."""
    truth = PHOTO.with_name("annotations.json")
    image = json.loads(truth.read_text())["images"][0]
    good = {"image": image["file_name"], "width": image["width"], "height": image["height"]}

    def run(command, change):
        line = change if isinstance(change, str) else json.dumps(FRAME | good | change)
        Path("p.jsonl").write_text(f"{json.dumps(FRAME)}\n\n{line}\n")
        words = ["eval", "--data", truth, "--predictions"] if command == "eval" else ["track"]
        return cli(*words, "p.jsonl", code=2).err

    return run


@pytest.mark.parametrize("command", ["eval", "track"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ('{"image": "a.png", "detec', "not valid JSON"),
        ('{"image": "a.png"}', "lacks 'detections'"),
        ("[1]", "malformed"),
        ({"time": None}, "finite"),
        ({"width": "wide"}, "malformed"),
        ({"detections": ["car"]}, "malformed"),
        ({"detections": [{"label": "car", "box": [0, 0, 1, 1]}]}, "lacks 'score'"),
        ({"detections": [seen(5) | {"box": [0, 0, 1]}]}, "malformed"),
        ({"detections": [seen(float("inf"))]}, "finite"),
    ],
)
def test_a_bad_line_is_reported_by_its_number(refusal, command, change, cause):
    message = refusal(command, change)
    assert "p.jsonl, line 3: " in message
    assert cause in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"width": 5}, "another size"),
        ({"detections": [seen(5) | {"mask": {"size": [2, 3], "counts": "6"}}]}, "RLE has size"),
    ],
)
def test_so_is_a_line_that_does_not_fit_its_image(refusal, change, cause):
    message = refusal("eval", change)
    assert "p.jsonl, line 3: " in message
    assert cause in message
