"""Settings that would spoil a training with no error."""

import pytest

from tests.datasets.files import lay_out, voc

TRAIN = ("train", "--config", "smoke-yolov2", "--set", "train.steps=1")


@pytest.mark.parametrize(
    ("names", "flip", "is_warned"),
    [
        (("turn_left", "turn_right"), 0.5, True),
        (("RightHand", "LeftHand"), 0.5, True),
        (("turn_left", "turn_right"), 0, False),
        (("leftover", "right"), 0.5, False),
    ],
)
def test_classes_that_a_mirror_swaps(cli, tmp_path, names, flip, is_warned):
    objects = list(zip(names, ([10, 5, 30, 25], [40, 10, 70, 30]), strict=True))
    for name in "ab":
        lay_out(tmp_path / "set", {f"{name}.jpg": None, f"{name}.xml": voc(f"{name}.jpg", objects)})
    said = cli(*TRAIN, "--data", "set", "--set", f"augment.flip={flip}").err
    assert ("augment.flip=0" in said) == is_warned


@pytest.mark.parametrize(("side", "is_warned"), [(26, True), (2, False)])
def test_anchors_in_pixels(cli, shapes, side, is_warned):
    said = cli(*TRAIN, "--data", shapes, "--set", f"model.anchors=[[{side}, {side}]]").err
    assert ("look like pixels" in said) == is_warned
