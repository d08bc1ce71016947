"""A copy loses nothing in silence, and a part of one never passes for the whole."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from detcli.datasets.formats.registry import WRITERS
from detcli.media.images import read_image
from detcli.outputs.folder import OutputFolder
from tests.datasets.files import OBJECTS, Read, coco, lay_out, photo, ring, voc


def voc_set(root, *images, objects=OBJECTS):
    for image in map(Path, images):
        lay_out(root, {image: None, image.with_suffix(".xml"): voc(image.name, objects)})


@pytest.mark.parametrize("format", WRITERS)
def test_a_photo_may_have_the_name_of_a_file_of_the_format(cli, tmp_path, format):
    voc_set(tmp_path / "in", "classes.png", "labels.png", "train.png", "tasks.png", "a+b #c%.png")
    voc_set(tmp_path / "in", "labelmap.png", objects=[])
    cli("data", "convert", "in", "out", "--to", format)
    copy = Read(Path("out"))
    assert (len(copy.only), copy.objects()) == (6, 5 * OBJECTS)


def test_an_empty_classes_txt_is_the_labels_of_classes_png(cli, tmp_path):
    voc_set(tmp_path / "in", "a.png")
    voc_set(tmp_path / "in", "classes.png", objects=[])
    cli("data", "convert", "in", "out", "--to", "yolo")
    Path("out/data.yaml").unlink()
    copy = Read(Path("out"))
    assert (len(copy.only), copy.objects()) == (2, OBJECTS)


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("splits", ["train val test", "val", "all test", "train test"])
def test_splits_are_kept(cli, tmp_path, format, splits):
    voc_set(tmp_path / "in", *(f"{split}/a.png" for split in splits.split()))
    cli("data", "convert", "in", "out", "--to", format)
    sizes = {name: len(split) for name, split in Read(Path("out")).splits.items()}
    assert sizes == dict.fromkeys(splits.split(), 1)


def test_coco_subsets_with_names_of_their_own_are_one_set(tmp_path):
    for name in ("monday", "tuesday"):
        labels = coco(f"{name}.jpg")
        files = {f"images/{name}/{name}.jpg": None, f"annotations/instances_{name}.json": labels}
        lay_out(tmp_path, files)
    assert Read(tmp_path).objects() == 2 * OBJECTS


def test_data_yaml_has_the_keys_that_trainers_need_and_no_others(cli, tmp_path):
    voc_set(tmp_path / "in", "a.png")
    cli("data", "convert", "in", "out", "--to", "yolo")
    assert yaml.safe_load(Path("out/data.yaml").read_bytes()).keys() == {"train", "val", "names"}
    assert list(Read(Path("out")).splits) == ["all"]


@pytest.fixture
def with_crowd(tmp_path):
    """A cat, inside a crowd of cats, and an ignored region."""
    document = coco(objects=[OBJECTS[0], ("cat", [0, 0, 36, 30]), ("dög", [50, 10, 70, 30])])
    document["annotations"][1]["iscrowd"] = 1
    document["categories"][1]["name"] = "__ignore__"
    return lay_out(tmp_path / "in", {"a.jpg": None, "l.json": document})


@pytest.mark.parametrize("format", ["coco", "voc", "labelme", "cvat", "label-studio"])
def test_crowds_and_ignored_regions_stay_ignored(cli, with_crowd, format):
    cli("data", "convert", with_crowd, "out", "--to", format)
    objects = Read(Path("out")).only.objects
    assert objects.crowd.tolist() == [False, True, True]
    assert objects.boxes[1:].tolist() == [[0, 0, 36, 30], [50, 10, 70, 30]]


def test_yolo_paints_over_what_is_ignored_but_not_over_objects(cli, with_crowd):
    cli("data", "convert", with_crowd, "out", "--to", "yolo")
    original = read_image(with_crowd / "a.jpg")
    wanted = original.copy()
    wanted[:30, :36] = wanted[10:30, 50:70] = 114
    wanted[5:25, 10:30] = original[5:25, 10:30]
    copy = Read(Path("out"))
    assert copy.objects() == OBJECTS[:1]
    assert np.array_equal(copy.only.pixels(0), wanted)


@pytest.mark.parametrize("format", ["cvat", "label-studio"])
def test_a_tool_gets_images_that_it_shows_and_the_user_its_steps(cli, tmp_path, format):
    voc_set(tmp_path / "in", "a.tif")
    outcome = cli("data", "convert", "in", "out", "--to", format)
    assert "click" in outcome.err and outcome.out == "out\n"
    assert np.array_equal(Image.open("out/images/all/a.png"), Image.open("in/a.tif"))


@pytest.mark.parametrize(("boxes", "left"), [(3, 3), (1, 4)])
def test_boxes_around_masks_are_dropped_only_if_they_are_the_rule(tmp_path, boxes, left):
    objects = [("cat", [x, 5, x + 20, 25]) for x in (0, 25, 50)]
    document = coco(objects=objects + objects[:boxes])
    for entry, (_, box) in zip(document["annotations"], objects, strict=False):
        entry["segmentation"] = [ring(box)]
    document["annotations"][-1]["bbox"][2] -= 4
    photo(tmp_path / "a.jpg")
    has_mask = Read(lay_out(tmp_path, {"l.json": document})).only.objects.has_mask
    assert (len(has_mask), has_mask.sum()) == (left, 3)


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("command", ["convert in out", "merge in --out out"])
def test_no_moment_of_a_command_leaves_a_part_that_passes(
    cli, tmp_path, monkeypatch, format, command
):
    """A copy of the folder, as it is before a file is made or removed, is what a kill leaves."""
    voc_set(tmp_path / "in", "a.png", "b.png")
    words = ("data", *command.split(), "--to", format, "--force")
    cli(*words)
    moments = []

    def after_a_copy(action):
        def act(*arguments, **options):
            moments.append(shutil.copytree("out", f"killed/{len(moments)}/out"))
            return action(*arguments, **options)

        return act

    with monkeypatch.context() as patch:
        patch.setattr(OutputFolder, "file", after_a_copy(OutputFolder.file))
        patch.setattr(Path, "unlink", after_a_copy(Path.unlink))
        cli(*words)
    whole = {"all": {"images": 2, "objects": 4}}
    refused = [each for each in moments if Path(each, "detcli-unfinished.txt").exists()]
    assert len(refused) > 6
    for folder in set(moments) - set(refused):
        assert cli("data", "check", folder, "--json").json["splits"] == whole
    last = Path(refused[-1])
    for path in (last, last.parent, next(filter(Path.is_dir, last.iterdir()))):
        assert "has not finished" in cli("data", "check", path, code=2).err
    cli("data", "convert", "in", last, "--to", format, "--force")
    assert cli("data", "check", last, "--json").json["splits"] == whole
