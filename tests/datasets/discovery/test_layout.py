"""Which folders are splits, and what becomes of the photos outside them."""

import shutil

import pytest

from detcli.datasets.discovery.layout import group_by_split
from tests.datasets.files import ONE_IMAGE, YOLO, Read, lay_out, voc

NAMES = "names: [cat, dög]\n"


def folders_by_split(path):
    found = Read(path)
    assert not found.errors
    return {
        name: sorted(dataset.path(image).parent.name for image in range(len(dataset)))
        for name, dataset in found.splits.items()
    }


def in_folders(root, format, *folders):
    files = ONE_IMAGE[format] | {"a.jpg": None}
    return lay_out(
        root, {f"{f}/{name}": content for f in folders for name, content in files.items()}
    )


@pytest.mark.parametrize(
    "layout",
    [
        "bus=all car=all train=all",
        "beakers=all test_tubes=all",
        "test_tubes=all",
        "blood_test=all toy_train=all",
        "valid=all invalid=all",
        "train=train",
        "train=train test=test",
        "photos=all test=test",
        "Train=train Valid=valid test_tubes=all new=all",
        "train=train val_clean=val",
        "train/bus=train train/train=train val/bus=val val/train=val",
        "bus/train=train bus/val=val train/train=train train/val=val",
        "test/train=train test/val=val test/new=all",
        "day1/train=train day2/val=val",
        "obj_train_data=train",
        "obj_Train_data=train obj_Validation_data=validation",
        "annotations/instances_train2017=train2017 annotations/instances_val2017=val2017",
        "VisDrone2019-DET-train=train VisDrone2019-DET-test-dev=test",
        "a/pets_train=train b/pets_test=test",
        "pets_test=test",
    ],
)
def test_a_name_is_judged_by_those_around_it(layout):
    wanted = dict(entry.split("=") for entry in layout.split())
    groups = group_by_split(list(wanted), lambda path: path.split("/"))
    assert {path: split for split, paths in groups.items() for path in paths} == wanted


@pytest.mark.parametrize("format", ONE_IMAGE)
def test_a_train_among_vehicles_is_no_split(tmp_path, format):
    folders = ["bus", "car", "test_tubes", "train"]
    assert folders_by_split(in_folders(tmp_path, format, *folders)) == {"all": folders}


@pytest.mark.parametrize("format", ONE_IMAGE)
def test_photos_outside_the_splits_join_training_but_copies_do_not(tmp_path, format):
    in_folders(tmp_path, format, "train", "val", "test", "new")
    for split in ("train", "val", "test"):
        shutil.copytree(tmp_path / split, tmp_path / f"copy{len(split)}")
    wanted = {"train": ["new", "train"], "val": ["val"], "test": ["test"]}
    assert folders_by_split(tmp_path) == wanted
    (said,) = [p.message for p in Read(tmp_path).problems if p.code == "images-outside-splits"]
    assert said.startswith("1 labelled") and "new/a.jpg" in said


def test_a_data_yaml_gains_new_photos_but_no_test_folder(tmp_path):
    in_folders(tmp_path, "yolo", "a", "b", "new", "test")
    lay_out(tmp_path, {"data.yaml": f"train: a\nval: b\n{NAMES}"})
    assert folders_by_split(tmp_path) == {"train": ["a", "new"], "val": ["b"]}
    assert "1 labelled images" in Read(tmp_path).message("unlisted-images")
    assert folders_by_split(tmp_path / "data.yaml") == {"train": ["a"], "val": ["b"]}


def test_voc_lists_gain_new_photos_but_not_those_of_another_task(tmp_path):
    lists = {"Main/train": "a", "Main/val": "b", "Main/trainval": "a\nb", "Action/train": "c"}
    lay_out(tmp_path, {f"ImageSets/{name}.txt": stems for name, stems in lists.items()})
    for stem in "abcd":
        lay_out(tmp_path, {f"{stem}/{stem}.jpg": None, f"{stem}/{stem}.xml": voc(f"{stem}.jpg")})
    wanted = {"train": ["a", "d"], "trainval": ["a", "b", "d"], "val": ["b"]}
    assert folders_by_split(tmp_path) == wanted


def test_each_folder_keeps_its_own_class_numbers(tmp_path):
    for name in ("bus", "train"):
        files = {"a.jpg": None, "a.txt": YOLO.splitlines()[0], "classes.txt": name}
        lay_out(tmp_path / name, files)
    assert [name for name, _ in Read(tmp_path).objects()] == ["bus", "train"]


@pytest.mark.parametrize(
    ("files", "setting", "kept"),
    [
        ({}, "auto", "ab"),
        ({}, "background", "abc"),
        ({"data.yaml": f"train: images\n{NAMES}"}, "auto", "abc"),
        ({"data.yaml": f"train: images\n{NAMES}"}, "skip", "ab"),
        ({"data.yaml": NAMES}, "auto", "ab"),
        ({"train.txt": "images/a.jpg\nimages/b.jpg\nimages/c.jpg"}, "auto", "abc"),
    ],
)
def test_a_photo_with_no_label_file_is_left_out_unless_declared(tmp_path, files, setting, kept):
    photos = {f"images/{stem}.jpg": None for stem in "abc"}
    lay_out(tmp_path, photos | {"labels/a.txt": YOLO, "labels/b.txt": ""} | files)
    found = Read(tmp_path, unlabelled_images=setting)
    assert "".join(found.only.path(image).stem for image in range(len(found.only))) == kept
    assert ("c.jpg" in found.message("unlabelled-images")) == ("c" not in kept)
