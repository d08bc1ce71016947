import json

import pytest

from detcli.autoconfig.predict import resolve_predict
from detcli.config.loader import load_config, with_settings
from tests.datasets.files import Read, photo

CLASSES = ("facade", "window")
# Twenty objects of each class, which touch nothing.
APART = [
    (name, 20 * i, y, 10, 10) for i in range(20) for name, y in zip(CLASSES, (0, 20), strict=True)
]


@pytest.fixture
def allowed(tmp_path):
    """What is allowed by labels of a class, x, y, width and height, and perhaps more of COCO's."""

    def measure(rows, preset="maskrcnn-r18-lite", **settings):
        objects = [
            {
                "id": row,
                "image_id": 1,
                "category_id": CLASSES.index(name),
                "bbox": [x, y, w, h],
                "segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]],
            }
            | dict(*more)
            for row, (name, x, y, w, h, *more) in enumerate(rows)
        ]
        document = {
            "images": [{"id": 1, "file_name": "a.jpg", "width": 420, "height": 100}],
            "categories": [{"id": i, "name": name} for i, name in enumerate(CLASSES)],
            "annotations": objects,
        }
        photo(tmp_path / "a.jpg", size=(420, 100))
        (tmp_path / "labels.json").write_text(json.dumps(document))
        settings = {f"predict.{key}": value for key, value in settings.items()}
        predict = resolve_predict(with_settings(load_config(preset), settings), Read(tmp_path).only)
        return predict.allow_stacked, predict.allow_nested, predict.allow_overlap

    return measure


def repeated(times, *rows):
    return [(name, x + 40 * i, 50 + y, w, h) for i in range(times) for name, x, y, w, h in rows]


STACK = ("facade", 0, 0, 20, 20), ("window", 0, 0, 20, 19)
PANE = ("window", 0, 0, 20, 20), ("window", 2, 2, 8, 8)


def test_a_facade_holds_windows_but_windows_do_not(allowed):
    rows = APART + repeated(5, ("facade", 0, 0, 30, 30), ("window", 5, 5, 8, 8))
    assert allowed(rows) == (False, False, (CLASSES,))


def test_stacks_and_nests_are_allowed_for_their_own_classes(allowed):
    assert allowed(APART + repeated(5, *STACK)) == ((CLASSES,), False, (CLASSES,))
    assert allowed(APART + repeated(5, *PANE)) == (False, ("window",), (("window", "window"),))


@pytest.mark.parametrize(
    "slips",
    [
        repeated(2, *STACK),
        repeated(2, *PANE),
        repeated(9, ("window", 0, 0, 20, 20), ("window", 18, 0, 20, 20)),
        repeated(9, ("window", 0, 0, 20, 20), ("window", 0, 1, 20, 20)),
        [("window", 0, 0, 420, 40)],
        [("window", 20 * i, 0, 10, 11, {"iscrowd": 1}) for i in range(9)],
    ],
    ids=["stacks", "nests", "slivers", "labelled twice", "one around many", "crowds"],
)
def test_slips_allow_nothing(allowed, slips):
    assert allowed(APART + slips) == (False, False, False)


def test_in_a_tiny_set_one_stack_counts(allowed):
    assert allowed(repeated(1, *STACK))[0] == (CLASSES,)


def test_a_model_of_boxes_goes_by_the_boxes(allowed):
    halves = [
        (name, x, 0, 20, 20, {"segmentation": [[x, 0, x + 20, 20, *corner]]})
        for x in range(0, 200, 40)
        for name, corner in zip(CLASSES, [(x, 20), (x + 20, 0)], strict=True)
    ]
    assert allowed(halves) == (False, False, False)
    assert allowed(halves, "yolov2-resnet18") == ((CLASSES,), False, True)


def test_a_given_setting_stands_unless_it_is_of_other_data(allowed, caplog):
    given = {"allow_stacked": True, "allow_nested": ["facade"], "allow_overlap": [["cat", "dog"]]}
    assert allowed(APART, **given) == (True, ("facade",), False)
    assert "predict.allow_overlap names cat" in caplog.text
