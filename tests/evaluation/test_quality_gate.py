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
