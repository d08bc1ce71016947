"""The cost of each type of error, against cases worked out by hand."""

import pytest

from tests.evaluation.cases import box, evaluate


@pytest.mark.parametrize(
    ("kind", "detections", "cost"),
    [
        # A false detection between the two right ones leaves a precision of 2/3 at the second.
        ("background", [(0, box(5), 0.8), (0, box(1), 0.7)], 50 / 3 / 101 / 2),
        ("duplicate", [(0, box(0, 2), 0.8), (0, box(1), 0.7)], 50 / 3 / 101 / 2),
        # Without the second cat, half of the 101 recalls are never reached.
        ("location", [(0, box(1, 20), 0.8)], 50 / 101 / 2),
        ("class", [(1, box(1), 0.8)], 50 / 101 / 2),
        ("missed", [], 50 / 101 / 2),
    ],
)
def test_each_kind_of_error_costs_what_it_should(cli, kind, detections, cost):
    objects = [(0, box(0)), (0, box(1)), (1, box(2))]
    metrics, _, printed = evaluate(cli, objects, [(0, box(0), 0.9), (1, box(2), 0.9), *detections])
    assert {name: value for name, value in metrics["errors"].items() if value > 1e-9} == {
        kind: pytest.approx(cost)
    }
    assert f"costliest error is {kind} " in printed
