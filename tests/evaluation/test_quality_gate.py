"""`eval --min`."""

import pytest

from detcli.config.section import flattened
from detcli.errors import DetcliError
from detcli.evaluation.quality_gate import check_limits, parse_limit
from tests.evaluation.cases import box, evaluate


def test_min_is_a_gate(cli):
    """The one detection finds the cat, and misses the dog."""
    minimums = ("--min", "bbox.AP50=0.49", "--min", "bbox.per_class.cat.AP=0.99")
    evaluate(cli, [(0, box(0)), (1, box(1))], [(0, box(0), 0.9)], *minimums)
    words = ("eval", "--predictions", "r.json", "--data", "set/truth.json", "--min")
    assert "0.5000, below the minimum" in cli(*words, "bbox.AP=0.6", code=1).err
    assert "bbox.APs is undefined" in cli(*words, "bbox.APs=0.1", code=1).err
    assert "'bbox.AP50'?" in cli(*words, "box.AP50=0.5", code=2).err


def test_max_is_a_gate_on_the_error_of_the_counts(cli):
    objects = [(0, box(slot)) for slot in range(4)]
    evaluate(cli, objects, [(0, box(0), 0.9)], "--max", "threshold.count_error=3")
    words = ("eval", "--predictions", "r.json", "--data", "set/truth.json", "--max")
    assert "0.7500, above the max" in cli(*words, "threshold.relative_count_error=0.5", code=1).err
    assert "a figure and a number" in cli(*words, "threshold.count_error=nan", code=2).err


def test_every_figure_of_metrics_json_can_be_limited(cli):
    names = ("St. John", "St", "a=b.AP")
    objects = [(slot % 3, box(slot)) for slot in range(6)]
    detections = [(label, b, 0.9) for label, b in objects[1:]]
    metrics, _, _ = evaluate(cli, objects, detections, "--voc", names=names)
    figures = {key: value for key, value in flattened(metrics).items() if value is not None}
    assert {"errors.missed", "threshold.objects", "voc.per_class.St. John.AP"} < set(figures)
    words = ("eval", "--predictions", "r.json", "--data", "set/truth.json")
    cli(
        *words,
        *(f"--{end}={key}={value}" for key, value in figures.items() for end in ("min", "max")),
    )
    assert "is 6.0000, below" in cli(*words, "--min", "threshold.objects=7", code=1).err
    assert "a fraction" in cli(*words, "--min", "bbox.AP50=70", code=2).err


def test_an_interval_must_lie_wholly_within_its_limit():
    metrics = {"intervals": {"bbox": {"AP": [0.4, 0.6]}}, "training_images": 0}

    def check(flag, value):
        check_limits(metrics, [parse_limit(flag, f"intervals.bbox.AP={value}")], False)

    check("--min", 0.4)
    check("--max", 0.6)
    for flag in ("--min", "--max"):
        with pytest.raises(DetcliError, match="reaches"):
            check(flag, 0.5)
