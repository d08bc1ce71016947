"""Pascal VOC's AP, against a case worked out by hand."""

import pytest

from tests.evaluation.cases import box, evaluate


def test_voc_ap_honours_difficult(cli):
    objects = [
        (0, box(0)),
        (0, box(1)),
        (0, box(2)),
        (0, box(3)),
        (0, box(4), {"attributes": {"difficult": True}}),
    ]
    detections = [
        (0, box(4), 0.95),
        (0, box(0), 0.9),
        (0, box(0, 1), 0.8),
        (0, box(1), 0.7),
        (0, box(7), 0.6),
        (0, box(2), 0.5),
    ]
    metrics, _, _ = evaluate(cli, objects, detections, "--voc")
    # Right, wrong, right, wrong, right: precisions 1, 2/3 and 3/5 at recalls 1/4, 1/2 and 3/4.
    assert metrics["voc"]["AP"] == pytest.approx((1 + 2 / 3 + 3 / 5) / 4)
    assert metrics["voc"]["AP11"] == pytest.approx((3 * 1 + 3 * 2 / 3 + 2 * 3 / 5) / 11)
    assert metrics["voc"]["per_class"]["dog"] == {"AP": None, "AP11": None}
