"""`eval --min`."""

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
