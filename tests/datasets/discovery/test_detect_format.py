"""The folders that tools export and that people make."""

import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest

from detcli.config.data import DataConfig
from detcli.datasets.discovery.folder import DatasetFolder
from detcli.datasets.splits.build import training_sets
from detcli.errors import UsageError
from tests.datasets.files import (
    CSV,
    OBJECTS,
    ONE_IMAGE,
    YOLO,
    Read,
    coco,
    cvat,
    labelme,
    lay_out,
    photo,
    voc,
    write,
)

NAMES = "cat\ndög\n"
LAYOUTS = {
    "the COCO download": (
        "coco train2017 val2017",
        {
            "annotations/instances_train2017.json": coco("a.jpg"),
            "annotations/instances_val2017.json": coco("b.jpg"),
            "annotations/captions_val2017.json": {"images": [], "annotations": []},
            "train2017/a.jpg": None,
            "val2017/b.jpg": None,
        },
    ),
    "Roboflow's COCO, with one name in two splits": (
        "coco train valid",
        {
            "train/_annotations.coco.json": coco(),
            "valid/_annotations.coco.json": coco(),
            "train/a.jpg": None,
            "valid/a.jpg": None,
            "README.txt": "Hi",
        },
    ),
    "CVAT's COCO": (
        "coco train validation",
        {
            "annotations/instances_Train.json": coco(),
            "annotations/instances_Validation.json": coco(),
            "images/Train/a.jpg": None,
            "images/Validation/a.jpg": None,
        },
    ),
    "Label Studio's COCO": (
        "coco all",
        {"result.json": coco("..\\..\\media\\upload\\a.JPG"), "images/a.JPG": None},
    ),
    "the VOC download": (
        "voc train val",
        {
            f"VOC2007/{name}": content
            for name, content in {
                "Annotations/a.xml": voc("a.jpg"),
                "Annotations/b.xml": voc("b.jpg"),
                "JPEGImages/a.jpg": None,
                "JPEGImages/b.jpg": None,
                "SegmentationObject/a.png": cv2.imencode(".png", np.zeros((40, 80), "u1"))[
                    1
                ].tobytes(),
                "ImageSets/Main/train.txt": "a\n",
                "ImageSets/Main/val.txt": "b\n",
                "ImageSets/Main/cat_train.txt": "a  1\n",
                "ImageSets/Segmentation/train.txt": "b\n",
            }.items()
        },
    ),
    "Roboflow's VOC": (
        "voc test train",
        {"train/a.xml": voc(), "train/a.jpg": None, "test/a.xml": voc(), "test/a.jpg": None},
    ),
    "VOC in sibling folders": (
        "voc all",
        {"my labels/ä.xml": voc("wrong.png"), "photos/ä.jpeg": None},
    ),
    "VOC named apart from its image": ("voc all", {"1.xml": voc("a.jpg"), "a.jpg": None}),
    "Roboflow's YOLO": (
        "yolo train val",
        {
            "data.yaml": "train: ../train/images\nval: ../valid/images\n"
            "nc: 2\nnames: ['cat', 'dög']\n",
            **{f"{split}/images/a.jpg": None for split in ("train", "valid")},
            **{f"{split}/labels/a.txt": YOLO for split in ("train", "valid")},
        },
    ),
    "a data.yaml from another machine": (
        "yolo train val",
        {
            "cells.yml": "path: C:\\sets\\cells\ntrain: [images/train]\nval: val.txt\n"
            "test:\nnames:\n  1: dög\n  0: cat\n",
            "val.txt": "./images/other/b.jpg\n",
            **{"images/train/a.jpg": None, "labels/train/a.txt": YOLO},
            **{"images/other/b.jpg": None, "labels/other/b.txt": YOLO},
        },
    ),
    "CVAT's YOLO": (
        "yolo train",
        {
            "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n"
            "backup = backup/\n",
            "obj.names": NAMES,
            "train.txt": "data/obj_train_data/a.jpg\n",
            "obj_train_data/a.jpg": None,
            "obj_train_data/a.txt": YOLO,
        },
    ),
    "Label Studio's YOLO": (
        "yolo all",
        {
            "classes.txt": NAMES,
            "notes.json": {"categories": [], "info": {}},
            "images/a.jpg": None,
            "labels/a.txt": YOLO,
        },
    ),
    "YOLO labels under images": (
        "yolo all",
        {"images/classes.txt": NAMES, "images/a.jpg": None, "images/a.txt": YOLO},
    ),
    "LabelMe in a sibling folder": (
        "labelme all",
        {"json/a.json": labelme("..\\img\\a.jpg"), "img/a.jpg": None},
    ),
    "a CVAT project": (
        "cvat train validation",
        {
            "annotations.xml": cvat(
                ['name="a.jpg" subset="Train"', 'name="a.jpg" subset="Validation"']
            ),
            "images/Train/a.jpg": None,
            "images/Validation/a.jpg": None,
        },
    ),
}
JUNK = {
    ".DS_Store": b"\0",
    "._a.xml": b"\0\5",
    "._a.jpg": b"\0\5",
    "Thumbs.db": b"\0",
    "__MACOSX/a.txt": b"\0",
}


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_read_with_no_options_and_no_problems(tmp_path, monkeypatch, layout, relative):
    expected, files = LAYOUTS[layout]
    monkeypatch.chdir(lay_out(tmp_path, files | JUNK))
    read = Read(tmp_path.relative_to(tmp_path) if relative else tmp_path)
    assert " ".join([read.format, *sorted(read.splits)]) == expected
    assert read.problems == []
    assert all(
        read.objects(split) == OBJECTS and len(read.splits[split]) == 1 for split in read.splits
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("format", ONE_IMAGE)
def test_a_file_saved_on_windows_reads_as_the_clean_one(tmp_path, format, encoding):
    lay_out(tmp_path, {"a.jpg": None, **ONE_IMAGE[format]})
    for name in ONE_IMAGE[format]:
        text = (tmp_path / name).read_text("utf-8").replace("\n", " \t\r\n\r\n")
        write(tmp_path / name, text.encode(encoding))
    assert Read(tmp_path).objects() == OBJECTS


def test_a_legacy_code_page_is_an_error_that_asks_for_utf_8(cli, tmp_path):
    lay_out(tmp_path, {"a.jpg": None, "a.txt": YOLO, "classes.txt": NAMES.encode("cp1252")})
    assert (
        "classes.txt: is not UTF-8 text. Save it as UTF-8" in cli("data", "check", ".", code=2).err
    )


def test_an_annotation_file_finds_images_beside_its_folder_or_at_the_option(tmp_path):
    lay_out(
        tmp_path, {"set/annotations/x.json": coco(), "set/pics/a.jpg": None, "far/y.json": coco()}
    )
    assert Read(tmp_path / "set/annotations/x.json").objects() == OBJECTS
    assert "--images" in Read(tmp_path / "far/y.json").message("missing-image")
    assert Read(tmp_path / "far/y.json", images=tmp_path / "set").objects() == OBJECTS


def test_a_data_yaml_may_point_outside_its_folder(tmp_path, monkeypatch):
    description = "path: ../sets/pets\ntrain: images/train\nnames: [cat, dög]"
    lay_out(
        tmp_path,
        {
            "cfg/d.yaml": description,
            "sets/pets/images/train/a.jpg": None,
            "sets/pets/labels/train/a.txt": YOLO,
        },
    )
    assert Read(tmp_path / "cfg/d.yaml").objects() == OBJECTS
    monkeypatch.chdir(tmp_path / "cfg")
    assert Read(Path("d.yaml")).objects() == OBJECTS


def test_a_base_name_that_two_images_have_is_an_error(tmp_path):
    lay_out(tmp_path, {"l.json": coco("C:\\old\\a.jpg"), "x/a.jpg": None, "y/a.jpg": None})
    assert Read(tmp_path).errors[0].code == "ambiguous-image"


def test_a_folder_that_could_be_two_datasets_names_the_way_to_pick_one(tmp_path):
    lay_out(tmp_path, {"a.jpg": None, "a.xml": voc(), "one.json": coco(), "two.json": coco()})
    with pytest.raises(UsageError, match=r"data\.format=coco"):
        Read(tmp_path)
    with pytest.raises(UsageError, match=r"one\.json, .*two\.json\. Name one"):
        Read(tmp_path, format="coco")
    assert Read(tmp_path, format="voc").objects() == Read(tmp_path / "two.json").objects()


def test_two_label_files_for_an_image_must_agree(tmp_path):
    lay_out(
        tmp_path,
        {"classes.txt": NAMES, "images/a.jpg": None, "images/a.txt": YOLO, "labels/a.txt": YOLO},
    )
    assert Read(tmp_path).objects() == OBJECTS
    write(tmp_path / "labels/a.txt", YOLO.splitlines()[0])
    assert Read(tmp_path).errors[0].code == "conflicting-labels"


def test_the_hold_out_does_not_depend_on_the_folder(tmp_path):
    for number in range(20):
        write(photo(tmp_path / f"here/{number}.jpg").with_suffix(".xml"), voc())
    shutil.copytree(tmp_path / "here", tmp_path / "moved")
    held = []
    for root in (tmp_path / "here", tmp_path / "moved"):
        train, val = (
            {part.path(image).name for image in range(len(part))}
            for part in training_sets(DataConfig(path=root))[:2]
        )
        assert len(train) > len(val) > 0
        assert sorted([*train, *val]) == sorted(f"{number}.jpg" for number in range(20))
        held.append(val)
    assert held[0] == held[1]


def test_the_shared_sets_need_no_options(cli, shared_data):
    cells = cli("data", "check", shared_data / "bccd", "--json").json
    codes = Counter(problem["code"] for problem in cells["problems"])
    assert codes == {"empty-box": 2, "near-duplicate-boxes": 7}
    assert cells["splits"]["trainval"]["objects"] + cells["splits"]["test"]["objects"] == 4886
    facade = cli("data", "check", shared_data / "facade", "--json").json
    assert (len(facade["classes"]), facade["splits"]["valid"]) == (
        10,
        {"images": 60, "objects": 2165},
    )
    assert cli("data", "check", shared_data / "raccoon", "--json").json["splits"] == {
        "all": {"images": 200, "objects": 217}
    }


def test_the_work_for_namesakes_grows_in_step_with_their_number(tmp_path, monkeypatch):
    """Looking at an image's folders is what comparing two namesakes takes."""
    real, looks = DatasetFolder.folders_of, Counter()
    for count in (10, 40):
        monkeypatch.setattr(
            DatasetFolder, "folders_of", lambda *a, n=count: looks.update([n]) or real(*a)
        )
        files = {"img.jpg": None, "img.xml": voc("img.jpg")}
        root = lay_out(
            tmp_path / str(count), {f"c{i}/{k}": v for i in range(count) for k, v in files.items()}
        )
        assert len(Read(root).objects()) == 2 * count
    assert looks[40] <= 4 * looks[10]


def test_a_view_of_a_folder_leaves_the_folder_as_it_was(tmp_path):
    lay_out(tmp_path, {"a.jpg": None, "a_mask.png": None, "a.xml": voc()})
    folder, photo, mask = DatasetFolder(tmp_path), tmp_path / "a.jpg", tmp_path / "a_mask.png"
    labels = folder.label_files(".xml", "annotation")
    view = folder.without_images([str(mask)]).without_label_files(labels)
    assert (view.images, view.label_files(".xml", "annotation")) == ([str(photo)], [])
    assert folder.images == [str(photo), str(mask)]
    assert folder.label_files(".xml", "annotation") == [tmp_path / "a.xml"]


@pytest.mark.parametrize(
    ("files", "changed"),
    [
        ({"one.xml": cvat()}, {"two.xml": cvat().replace('xtl="10"', 'xtl="11"')}),
        ({"one.csv": CSV}, {"two.csv": CSV.replace("cat,10", "cat,11")}),
    ],
)
def test_two_files_of_many_images_must_agree_on_each(tmp_path, files, changed):
    copy = dict(zip(changed, files.values(), strict=True))
    assert Read(lay_out(tmp_path / "same", {"a.jpg": None} | files | copy)).objects() == OBJECTS
    found = Read(lay_out(tmp_path / "changed", {"a.jpg": None} | files | changed))
    message = found.message("conflicting-labels")
    assert all(name in message for name in ["a.jpg", *files, *changed])
