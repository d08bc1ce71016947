"""Pre-labels that can be edited."""

from pathlib import Path

import pytest

from tests.datasets.files import Read


@pytest.mark.parametrize("format", ["labelme", "yolo", "coco"])
def test_predict_writes_polygons_and_says_how_to_open_them(cli, mask_run, few_shapes, format):
    words = ("predict", few_shapes / "train", "--model", mask_run, "--no-draw", "--dataset", format)
    cli(*words, "--out", "exact", "--no-polygons")
    ending = cli(*words, "--out", "simple").err.split("\n\n")[-1]
    assert "To correct the" in ending and str(Path("simple/dataset")) in ending
    exact, simple = (Read(Path(name, "dataset")).only for name in ("exact", "simple"))
    assert len(exact.objects.labels) == len(simple.objects.labels) > 10
    assert all(0 < sum(map(len, rings)) < 30 for rings in simple.objects.polygons)
    assert simple.objects.areas.sum() == pytest.approx(exact.objects.areas.sum(), rel=0.07)


def test_photos_with_no_detections_get_a_warning(cli, yolo_run, few_shapes):
    words = ("predict", few_shapes / "train", "--model", yolo_run, "--dataset", "voc")
    assert "10 images have no detections" in cli(*words, "--score", 1).err
