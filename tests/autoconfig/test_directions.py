import pytest

from detcli.autoconfig.directions import TURNING_KEYS, changed_by
from detcli.config.loader import load_config, presets
from tests.datasets.files import lay_out, voc

EVERY_KEY = " ".join(TURNING_KEYS)


@pytest.mark.parametrize(
    ("classes", "keys"),
    [
        ("arrow_left,arrow_right,stop", "flip"),
        ("left_hand,RightHand", "flip"),
        ("LEFTARROW,RIGHTARROW", "flip"),
        ("turn left,keep right", "flip"),
        ("hand_L,hand_R", "flip"),
        ("左转,右转", "flip"),
        ("thumbsup,thumbsdown", "flip_vertical"),
        ("clockwise,counter-clockwise", "flip flip_vertical"),
        ("horizontal crack,vertical crack", "quarter_turn"),
        ("b,d", EVERY_KEY),
        ("1,2,3,4,5,6,7,8,9", EVERY_KEY),
        (",".join(f"digit_{n}" for n in range(10)), EVERY_KEY),
        ("lock,rock,leftover,right whale,cup,down jacket", ""),
        ("0,1,2", ""),
        ("猫,狗", ""),
    ],
)
def test_the_changes_that_would_alter_a_class(classes, keys):
    assert [key for key in TURNING_KEYS if changed_by(key, classes.split(","))] == keys.split()


@pytest.mark.parametrize("preset", presets())
def test_no_preset_fixes_the_flip(preset):
    assert load_config(preset).augment.flip == "auto"


@pytest.mark.parametrize(("other", "flip"), [("arrow_right", 0.0), ("stop", 0.5)])
def test_the_flip_is_printed_and_stored(cli, tmp_path, other, flip):
    objects = [("arrow_left", [10, 5, 30, 25]), (other, [40, 10, 70, 30])]
    for name in "ab":
        lay_out(tmp_path / "set", {f"{name}.jpg": None, f"{name}.xml": voc(f"{name}.jpg", objects)})
    options = ["--config", "smoke-yolov2", "--set", "train.steps=1", "--out", "run"]
    assert f"augment.flip = {flip}" in cli("train", "--data", "set", *options).err
    assert load_config("run/config.yaml").augment.flip == flip
