"""The report's next steps."""

import pytest

from tests.evaluation.cases import evaluate, steps

SMALL = [[16 * slot, 0, 8, 8] for slot in range(60)]
LARGE = [[48 * slot, 9, 40, 40] for slot in range(20)]


@pytest.mark.parametrize(
    ("objects", "detections", "advice"),
    [
        ([(0, b) for b in SMALL + LARGE], [(0, b, 0.9) for b in LARGE + SMALL[:9]], "larger input"),
        ([(0, b) for b in SMALL[9:]], [(0, b, 0.9) for b in SMALL], "Audit the labels"),
        ([(i % 2, b) for i, b in enumerate(SMALL)], [(0, b, 0.9) for b in SMALL[::2]], "of dog"),
        ([(0, b) for b in LARGE], [(0, [x + 16, *b], 0.9) for x, *b in LARGE], "for longer"),
    ],
)
def test_the_next_step_follows_from_the_figures(cli, objects, detections, advice):
    _, page, _ = evaluate(cli, objects, detections, "--score", 0.5)
    assert advice in steps(page)
