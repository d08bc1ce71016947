"""Joining datasets, and holding images out of a set that grows."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from detcli.config.data import DataConfig
from detcli.config.loader import load_config
from detcli.datasets import same_photos
from detcli.datasets.checks.consistency import near_duplicates
from detcli.datasets.splits.build import training_sets, whole_set
from detcli.structures.box_iou import pairwise_iou
from tests.datasets.files import OBJECTS, YOLO, Read, coco, lay_out, voc, write

BIRD = [("bird", [1, 2, 30, 20])]


def voc_set(root, names, objects=OBJECTS):
    for name in names:
        lay_out(root, {f"{name}.jpg": None, f"{name}.xml": voc(f"{name}.jpg", objects)})
    return root


def contents(dataset):
    return {dataset.path(image).read_bytes() for image in range(len(dataset))}


def held_out(*paths, **settings):
    return contents(training_sets(DataConfig(path=paths[0], more_paths=paths[1:], **settings)).val)


def test_classes_match_by_name_and_splits_are_kept(cli, tmp_path):
    voc_set(tmp_path / "a", ["train/1", "valid/2", "test/3"])
    lay_out(tmp_path / "b", {"val/4.jpg": None, "val/4.txt": YOLO, "classes.txt": "dög\nbird"})
    voc_set(tmp_path / "c", ["1"], BIRD)  # It is another photo than the first of that name.
    cli("data", "merge", "a", "b", "c", "--out", "all")
    merged = Read(tmp_path / "all")
    assert {name: merged.objects(name) for name in merged.splits} == {
        "train": OBJECTS + BIRD,
        "valid": [*OBJECTS, ("dög", OBJECTS[0][1]), ("bird", OBJECTS[1][1])],
        "test": OBJECTS,
    }


def test_the_later_labels_win_and_a_held_out_photo_stays_so(cli, tmp_path):
    voc_set(tmp_path / "a", ["train/1", "val/2"])
    voc_set(tmp_path / "b", ["new name"], BIRD)
    shutil.copy("a/val/2.jpg", "b/new name.jpg")
    assert "the later one's labels: 2.jpg" in cli("data", "merge", "a", "b", "--out", "all").err
    merged = Read(tmp_path / "all")
    assert (merged.objects("train"), merged.objects("val")) == (OBJECTS, BIRD)


def test_a_photo_that_was_saved_again_is_the_same_and_repeats_in_one_set_stay(cli, tmp_path):
    voc_set(tmp_path / "a", "123"), voc_set(tmp_path / "b", "1", BIRD)
    shutil.copy("a/2.jpg", "a/3.jpg")
    Image.open("a/1.jpg").save("b/1.jpg", quality=90)
    cli("data", "merge", "a", "b", "--out", "all", "--to", "voc")
    merged = Read(tmp_path / "all")
    assert merged.objects() == BIRD + OBJECTS * 2
    assert merged.only.path(0).read_bytes() == (tmp_path / "a/1.jpg").read_bytes()


def plate(scratch_at, contrast=20):
    pixels = np.full((40, 80, 3), 128, np.uint8)
    pixels[scratch_at, 20:60] += contrast
    return Image.fromarray(pixels)


def labelled(file, image, objects=OBJECTS, **options):
    image.save(write(file, b""), **options)
    size = ImageOps.exif_transpose(Image.open(file)).size
    write(file.with_suffix(".xml"), voc(file.name, objects, size))


def joined_counts(root):
    joined = whole_set(DataConfig(path=root / "a", more_paths=[root / "b"]), None)
    return joined.object_counts().tolist()


@pytest.mark.parametrize(
    ("first", "second", "quality"),
    [("png", "png", None), ("jpg", "jpg", 75), ("png", "jpg", 75), ("jpg", "jpg", 90)],
)
@pytest.mark.parametrize("scratch_at", [10, 25])  # The first is in the same blocks of 8 pixels.
def test_plates_that_differ_by_a_scratch_stay_two(tmp_path, first, second, quality, scratch_at):
    labelled(tmp_path / f"a/0001.{first}", plate(9))
    labelled(tmp_path / f"b/0001.{second}", plate(scratch_at), BIRD, quality=quality)
    assert joined_counts(tmp_path) == [2, 1]


@pytest.mark.parametrize("name", ["1.png", "1.tif", "renamed.bmp"])
def test_the_same_pixels_in_another_file_are_one_photo(tmp_path, name):
    labelled(tmp_path / "a/1.png", plate(9))
    labelled(tmp_path / "b" / name, plate(9), BIRD, compress_level=1)
    assert joined_counts(tmp_path) == [1]


@pytest.mark.parametrize("original", ["a/1.jpg", "a/1.png", "b/1.png"])
@pytest.mark.parametrize("options", [{}, {"quality": 95, "subsampling": 0, "progressive": True}])
def test_a_photo_and_a_jpeg_that_was_made_of_it_are_one(tmp_path, original, options):
    noise = np.random.default_rng(0).integers(0, 255, (10, 20, 3), np.uint8)
    labelled(tmp_path / original, Image.fromarray(noise).resize((80, 40)))
    copy = tmp_path / ("b/1.jpg" if original.startswith("a") else "a/1.jpg")
    labelled(copy, Image.open(tmp_path / original), **options)
    assert joined_counts(tmp_path) == [2]


def test_a_photo_that_was_turned_upright_and_saved_again_is_the_same(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    labelled(tmp_path / "a/1.jpg", plate(9).transpose(Image.Transpose.ROTATE_90), exif=exif)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "a/1.jpg"))
    labelled(tmp_path / "b/1.jpg", upright, BIRD)
    assert joined_counts(tmp_path) == [1]


def test_a_photo_is_compared_with_few_of_its_namesakes(tmp_path, monkeypatch):
    compared = []
    monkeypatch.setattr(same_photos, "_is_saved_again", lambda *pair: compared.append(pair))
    for row in range(40):
        labelled(tmp_path / f"{'ab'[row % 2]}/case{row}/img.png", plate(row, contrast=5))
    assert len(joined_counts(tmp_path)) == 40 and 0 < len(compared) <= 4 * 20


def test_held_out_photos_stay_held_out_however_the_set_grows(cli, tmp_path):
    first, second = (voc_set(tmp_path / name, range(40)) for name in "ab")  # Their names collide.
    with_splits = voc_set(tmp_path / "c", ["train/x", "val/y"])
    before, after = held_out(first), held_out(first, second)
    assert len(before) == 6 and before < after
    cli("data", "merge", second, first, "--out", "ba")
    cli("data", "merge", first, with_splits, "--out", "ac")
    # One set takes its share of the whole, which differs from the parts' only at the margin.
    assert len(after) == len(held_out(tmp_path / "ba")) == 12
    assert held_out(tmp_path / "ac") == before | {(with_splits / "val/y.jpg").read_bytes()}


def test_a_run_on_two_sets_resumes_and_is_scored_from_anywhere(cli, tmp_path, monkeypatch):
    voc_set(tmp_path / "a", range(5)), voc_set(tmp_path / "b", range(5), BIRD)
    start = ("train", "--config", "smoke-yolov2", "--set", "train.steps=1", "--out", "run")
    assert "3 classes" in cli(*start, "--data", "a", "--data", "b").err
    assert "inside the dataset b" in cli(*start[:-1], "b", "--data", "a", "--data", "b", code=2).err
    monkeypatch.chdir("run")
    assert load_config("config.yaml").data.paths == [tmp_path / "a", tmp_path / "b"]
    cli("train", "--resume", ".", "--set", "train.steps=2")
    scored = cli("eval", "--model", ".", "--json")
    assert "bird" in scored.json["bbox"]["per_class"] and "was trained on" not in scored.err


def test_data_check_finds_every_pair_of_near_duplicate_boxes(cli, tmp_path):
    corners = np.random.default_rng(0).uniform(0, 6, (150, 4)) + np.array([0, 0, 30, 30])
    lay_out(tmp_path / "set", {"a.jpg": None})
    write("set/l.json", coco(objects=[("cat", box) for box in corners.tolist()]))
    wanted = np.argwhere(np.triu(pairwise_iou(corners, corners) >= 0.85, 1))
    assert near_duplicates(Read(tmp_path / "set").only) == list(map(tuple, wanted)) != []
    assert "near-duplicate-boxes" in cli("data", "check", "set").out
