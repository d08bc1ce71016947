import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from tests.datasets.files import (
    CAT_MASK,
    HEIGHT,
    OBJECTS,
    WIDTH,
    Read,
    coco,
    lay_out,
    mask_of,
    photo,
    ring,
    write,
)


def test_coco_category_zero_is_kept_as_a_class_and_dropped_as_an_unused_parent(read):
    document = coco()
    document["categories"].insert(0, {"id": 0, "name": "bird"})
    assert read("l.json", document).only.classes == ("bird", "cat", "dög")
    document["categories"][0]["name"] = document["categories"][2]["supercategory"] = "dög"
    dataset = read("l.json", document).only
    assert (dataset.classes, dataset.category_labels) == (("cat", "dög"), {"1": 0, "2": 1})


def test_coco_with_careless_ids_and_numbers_scores_one_against_itself(cli, read, tmp_path):
    document = coco(id=0, area=0)
    document["images"] += [
        {"id": "frame-b", "file_name": photo(tmp_path / "b.jpg").name, "width": None}
    ]
    first, second = document["annotations"]
    first |= {
        "image_id": "7",
        "category_id": "1",
        "bbox": ["10", "5.0", "20", "20"],
        "iscrowd": "0",
    }
    second["image_id"] = "frame-b"
    del second["id"]
    assert read("l.json", document).only.objects.areas.tolist() == [400, 600]
    write("r.json", [entry | {"score": 1} for entry in document["annotations"]])
    assert cli("eval", "--predictions", "r.json", "--data", "l.json", "--json").json["bbox"][
        "AP"
    ] == pytest.approx(1)


@pytest.mark.parametrize(
    ("code", "damage"),
    [
        ("repeated-id", lambda d: d["images"].append(d["images"][0] | {"id": "7"})),
        ("unknown-image", lambda d: d["annotations"][0].update(image_id=8)),
        ("unknown-category", lambda d: d["annotations"][0].update(category_id=8)),
        (
            "bad-rle",
            lambda d: d["annotations"][0].update(
                segmentation={"size": [40, 80], "counts": [5, 10**9]}
            ),
        ),
        (
            "bad-rle",
            lambda d: d["annotations"][0].update(segmentation={"size": [80, 40], "counts": [3200]}),
        ),
    ],
)
def test_coco_that_contradicts_itself_is_an_error(read, code, damage):
    document = coco()
    damage(document)
    assert [(error.code, error.file[-6:]) for error in read("l.json", document).errors] == [
        (code, "l.json")
    ]


def test_coco_masks_in_every_form_give_the_same_pixels_box_and_area(read):
    text = coco_mask.encode(np.asfortranarray(CAT_MASK))["counts"].decode()
    runs = [405, *[20, 20] * 19, 20, 2015]
    forms = [[ring(OBJECTS[0][1])], *({"size": [HEIGHT, WIDTH], "counts": c} for c in (text, runs))]
    for form in forms:
        found = read("l.json", coco(objects=OBJECTS[:1], segmentation=form, bbox=None))
        assert (found.objects(), found.only.objects.areas.tolist()) == (OBJECTS[:1], [400])
        assert np.array_equal(mask_of(found), CAT_MASK)


def test_the_harmless_note_on_roboflows_category_is_for_data_check_alone(cli, tmp_path):
    document = coco()
    for category in document["categories"]:
        category["supercategory"] = "pets"
    document["categories"].insert(0, {"id": 0, "name": "pets", "supercategory": "none"})
    lay_out(tmp_path / "set", {"a.jpg": None, "l.json": document})
    assert "unused-parent-category" in json.dumps(cli("data", "check", "set", "--json").json)
    assert "pets" not in cli("data", "convert", "set", "copy", "--to", "voc").err


def test_a_coco_file_that_starts_with_a_comment_is_named_as_bad_json(tmp_path):
    lay_out(tmp_path, {"a.jpg": None, "l.json": f"// exported\n{json.dumps(coco())}"})
    (error,) = Read(tmp_path).errors
    assert error.file.endswith("l.json")
    assert "is not valid JSON" in error.message
