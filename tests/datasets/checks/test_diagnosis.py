import json
from pathlib import Path

import numpy as np
import pytest

from detcli.config.data import DataConfig
from detcli.datasets.splits.build import evaluation_set, training_sets
from tests.datasets.files import OBJECTS, Read, coco, lay_out, read_with_photo, ring

RLE = {"size": [40, 80], "counts": [1610, 20, 1570]}
SMALL = [("cat", [2, 3, 12, 13])]  # It fits its image in both readings.


def as_corners(objects=OBJECTS, **extras):
    document = coco(objects=objects, **extras)
    for entry, (_, box) in zip(document["annotations"], objects, strict=True):
        entry["bbox"] = box
    return document


def in_splits(root, **documents):
    for split, document in documents.items():
        lay_out(root, {f"{split}/l.json": document, f"{split}/a.jpg": None})
    return root


@pytest.mark.parametrize("has_sizes", [True, False])
def test_boxes_that_fit_only_as_corners_are_read_so(read, has_sizes):
    document = as_corners()
    if not has_sizes:
        document["images"][0] |= {"width": None, "height": None}
    found = read("l.json", document)
    assert (found.objects(), found.codes) == (OBJECTS, {"boxes-look-like-corners"})
    assert read("l.json", document, coco_boxes="xywh").objects()[0] == ("cat", [10, 5, 40, 30])


def test_a_mask_shows_that_its_box_is_corners(read):
    objects = [("cat", [10, 5, 30, 25])]
    document = as_corners(objects, segmentation=[ring(objects[0][1])])
    assert read("l.json", document).objects() == objects


@pytest.mark.parametrize(
    "boxes", [[[10, 5, 100, 30]], [[2, 3, 83, 30], [5, 5, 60, 41]], [[2, 3, 12, 13]] * 2]
)
def test_boxes_that_overhang_or_fit_both_ways_are_no_corners(read, boxes):
    found = read("l.json", coco(objects=[("cat", box) for box in boxes]))
    assert "boxes-look-like-corners" not in found.codes


def test_a_split_that_fits_both_ways_follows_the_others_and_it_is_said_once(tmp_path):
    found = Read(in_splits(tmp_path, train=as_corners(), val=as_corners(SMALL), test=as_corners()))
    assert found.objects("val") == SMALL
    assert [problem.code for problem in found.problems].count("boxes-look-like-corners") == 1
    alone = evaluation_set(DataConfig(path=tmp_path), "val")
    assert alone.objects.boxes.tolist() == [SMALL[0][1]]


def test_splits_that_were_written_differently_are_each_read_rightly(tmp_path):
    sets = training_sets(DataConfig(path=in_splits(tmp_path, train=as_corners(), val=coco())))
    assert sets.train.objects.boxes.tolist() == sets.val.objects.boxes.tolist()
    assert sets.record.readings[0].coco_boxes == "auto"


def test_a_recorded_diagnosis_holds_when_its_evidence_has_gone(tmp_path):
    config = DataConfig(path=in_splits(tmp_path, train=as_corners(), val=as_corners(SMALL)))
    record = training_sets(config).record
    assert not record.changes(*training_sets(config, record)[:2])
    (tmp_path / "train/l.json").write_text(json.dumps(as_corners(SMALL)))
    assert evaluation_set(config, "val", record).objects.boxes.tolist() == [SMALL[0][1]]
    assert evaluation_set(config, "val").objects.boxes.tolist() == [[2, 3, 14, 16]]


def test_masks_that_cvat_marks_as_crowds_are_objects(read):
    document = coco(attributes={"occluded": False})
    document["annotations"][1] |= {"iscrowd": 1, "segmentation": RLE}
    found = read("l.json", document)
    assert not found.only.objects.crowd.any() and "painted-masks-are-crowds" in found.codes
    assert read("l.json", document, crowds="ignored").only.objects.crowd.tolist() == [False, True]


def test_crowds_from_elsewhere_stay_unless_there_is_nothing_else(read):
    document = coco()
    document["annotations"][1] |= {"iscrowd": 1, "segmentation": RLE}
    found = read("l.json", document)
    assert found.only.objects.crowd.tolist() == [False, True] and "many-crowds" in found.codes
    assert not read("l.json", coco(iscrowd=1, segmentation=RLE)).only.objects.crowd.any()


def test_painted_masks_in_one_split_alone_are_recorded(tmp_path):
    painted = coco(iscrowd=1, segmentation=RLE, attributes={"occluded": False})
    sets = training_sets(DataConfig(path=in_splits(tmp_path, train=coco(), val=painted)))
    assert sets.record.readings[0].crowds == "objects"


def as_rows(table):
    return "".join(f"0 {' '.join(f'{value:.6f}' for value in row)}\n" for row in table)


@pytest.mark.parametrize(("points", "side"), [(1, 0.15), (4, 0.15), (17, 0.15), (12, 0.6)])
def test_yolo_keypoints_without_visibility_give_their_boxes(tmp_path, points, side):
    random = np.random.default_rng(points)
    centres, sides = random.uniform(0.35, 0.65, (8, 1, 2)), np.full((8, 1, 2), side)
    keypoints = centres + sides * random.uniform(-0.5, 0.5, (8, points, 2))
    keypoints[0, 0] = 0  # hidden
    files = {"a.txt": as_rows(np.hstack([centres, sides, keypoints]).reshape(8, -1))}
    dataset = read_with_photo(tmp_path, files).only
    boxes = np.hstack([centres - sides / 2, centres + sides / 2]).reshape(8, 4) * [80, 40, 80, 40]
    assert not dataset.has_masks and np.allclose(dataset.objects.boxes, boxes, atol=1e-3)
    assert Read(tmp_path, yolo_rows="polygons").only.has_masks


@pytest.mark.parametrize("corners", [3, 4, 8, 32])
@pytest.mark.parametrize("radius", [0.02, 0.1, 0.25])
def test_polygons_of_one_length_stay_polygons(tmp_path, corners, radius):
    random = np.random.default_rng(corners)
    angles = random.uniform(0, 7, (12, 1)) + np.linspace(0, 2 * np.pi, corners, endpoint=False)
    centres = random.uniform(0.35, 0.6, (12, 1, 2))
    rings = centres + radius * np.stack([np.cos(angles), np.sin(angles)], 2)
    found = read_with_photo(tmp_path, {"a.txt": as_rows(rings.reshape(12, -1))})
    assert found.only.objects.has_mask.all()


def test_a_run_stores_the_diagnosis(cli):
    in_splits(Path("set"), train=as_corners(), val=as_corners())
    arguments = ["--config", "smoke-yolov2", "--data", "set", "--set", "train.steps=1"]
    assert "coco_boxes=xyxy" in cli("train", *arguments, "--out", "run").err
    assert json.loads(Path("run/run.json").read_text())["datasets"][0]["coco_boxes"] == "xyxy"
    assert "coco_boxes" not in cli("eval", "--model", "run").err
