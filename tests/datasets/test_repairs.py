"""Faults that any format can have."""

import json
import unicodedata

import numpy as np
import pytest
from PIL import Image

from tests.datasets.files import (
    OBJECTS,
    ONE_IMAGE,
    YOLO,
    Read,
    coco,
    labelme,
    lay_out,
    photo,
    ring,
    voc,
    write,
)


@pytest.mark.parametrize(
    ("box", "code", "kept"),
    [
        ([30, 25, 10, 6], "reversed-box", [10, 6, 30, 25]),
        ([-2, 5, 83, 25], "clipped-box", [0, 5, 80, 25]),
        ([10, 5, 10, 25], "empty-box", None),
        ([90, 5, 99, 25], "box-outside-image", None),
        ([10, 5, float("nan"), 25], "invalid-box", None),
        ([10, 5, 30, 25], "duplicate-object", None),
    ],
)
@pytest.mark.parametrize(("name", "writer"), [("a.xml", voc), ("l.json", coco)])
def test_a_faulty_box_is_mended_or_dropped_and_reported(tmp_path, name, writer, box, code, kept):
    found = Read(lay_out(tmp_path, {"a.jpg": None, name: writer(objects=[*OBJECTS, ("cat", box)])}))
    assert found.objects() == OBJECTS + ([("cat", kept)] if kept else [])
    assert found.codes == {code}
    assert f"{name}: object 3 (cat) of a.jpg" in found.message(code)


def test_empty_images_are_negatives_counted_by_their_kind(tmp_path):
    files = {
        "classes.txt": "cat\ndög",
        "a.txt": YOLO,
        "b.txt": "",
        **dict.fromkeys(["a.jpg", "b.jpg", "c.jpg", "d.jpg"]),
    }
    found = Read(lay_out(tmp_path, files))
    assert len(found.only) == 4
    assert "1 declared empty, 2 with no label file" in found.message("many-empty-images")
    assert len(Read(tmp_path, skip_empty_images=True).only) == 1


def test_faults_between_splits_are_warnings(cli, tmp_path):
    lay_out(
        tmp_path,
        {
            "train/a.jpg": None,
            "train/a.xml": voc(),
            "val/b.xml": voc(objects=[("Cat", [1, 1, 9, 9])]),
        },
    )
    write("val/b.jpg", (tmp_path / "train/a.jpg").read_bytes())
    report = cli("data", "check", ".", "--json").json
    assert {p["code"] for p in report["problems"]} == {
        "image-in-two-splits",
        "class-missing-from-split",
        "similar-class-names",
    }
    assert set(report) == {"format", "classes", "splits", "problems"}
    assert cli(
        "data", "check", ".", "--json", "--set", "data.class_map={Cat: cat, dög: null}"
    ).json["classes"] == ["cat"]


def test_a_config_shows_objects_too_small_for_its_input(cli, tmp_path):
    lay_out(tmp_path, {"a.jpg": None, "a.xml": voc(objects=[("cat", [1, 1, 3, 3])])})
    assert "model.input.size" in cli("data", "check", ".", "--config", "smoke-yolov2").out
    assert "No problems" in cli("data", "check", ".", "--config", "yolov2").out


def test_eval_matches_classes_by_name_and_names_those_of_one_side(cli, yolo_run, shapes):
    def evaluate(class_map, code=0):
        return cli(
            "eval",
            "--model",
            yolo_run,
            "--data",
            shapes / "val",
            "--json",
            "--set",
            f"data.class_map={class_map}",
            code=code,
        )

    plain, changed = (
        evaluate("{}").json["bbox"]["per_class"],
        evaluate("{circle: null, square: box}"),
    )
    assert changed.json["bbox"]["per_class"]["triangle"] == plain["triangle"]
    assert "not scored: circle, square" in changed.err
    assert "score 0: box" in changed.err
    assert "share no name" in evaluate("{circle: a, square: b, triangle: c}", code=2).err


def test_more_objects_than_the_cap_is_a_warning_with_the_setting(cli, yolo_run):
    outcome = cli("eval", "--model", yolo_run, "--set", "predict.max_detections=1", "--json")
    assert outcome.json["max_detections"] == 1
    assert outcome.json["bbox"]["AR100"] < 0.7
    assert "predict.max_detections" in outcome.err


@pytest.mark.parametrize(
    ("declared", "settings", "size"),
    [
        ((40, 80), {}, (80, 40)),
        ((80, 40), {}, (40, 80)),
        ((0, 0), {}, (80, 40)),
        ((0, 0), {"exif": "raw"}, (40, 80)),
    ],
)
def test_exif_rotation_is_applied_unless_the_labels_ignore_it(tmp_path, declared, settings, size):
    exif = Image.Exif()
    exif[274] = 6
    photo(tmp_path / "a.jpg", exif=exif)
    dataset = Read(
        lay_out(tmp_path, {"a.xml": voc(objects=OBJECTS[:1], size=declared)}), **settings
    ).only
    assert dataset.size(0) == dataset.pixels(0).shape[:2] == size


def test_a_wrong_declared_size_names_the_option_that_rescales(tmp_path):
    document = coco(segmentation=[ring(OBJECTS[0][1])])
    document["annotations"][1]["segmentation"] = {"size": [40, 80], "counts": [0, 1600, 1600]}
    photo(lay_out(tmp_path, {"l.json": document}) / "a.jpg", size=(160, 120))
    assert "data.rescale_labels=true" in Read(tmp_path).errors[0].message
    dataset = Read(tmp_path, rescale_labels=True).only
    assert (
        dataset.objects.boxes[0].tolist() == dataset.mask(0, 0).box().tolist() == [20, 15, 60, 75]
    )
    assert dataset.mask(1, 0).box().tolist() == [0, 0, 80, 120]


def test_bad_images_are_told_apart_and_stop_training_unless_skipped(cli, tmp_path):
    for name in "abcdef":
        lay_out(tmp_path / "set", {f"{name}.jpg": None, f"{name}.xml": voc(f"{name}.jpg")})
    (tmp_path / "set/c.jpg").unlink()
    write("set/d.jpg", b"")
    write("set/e.jpg", (tmp_path / "set/e.jpg").read_bytes()[:-300])
    (tmp_path / "set/f.jpg").unlink()
    write("set/f.cr3", b"\0\0\0\x18ftypcrx " + bytes(99))
    codes = [
        problem["code"]
        for problem in cli("data", "check", "set", "--json", code=2).json["problems"]
    ]
    assert sorted(codes) == [
        "damaged-image",
        "empty-image-file",
        "missing-image",
        "unsupported-image",
    ]
    train = ("train", "--config", "smoke-yolov2", "--data", "set", "--set", "train.steps=1")
    assert "data.skip_bad_images=true" in cli(*train, code=2).err
    assert "Training on 1 image," in cli(*train, "--set", "data.skip_bad_images=true").err


def test_a_preview_with_a_config_is_what_the_network_sees(cli, few_shapes):
    from detcli.config.loader import load_config, with_settings
    from detcli.datasets.splits.build import training_sets
    from detcli.transforms.batches import Batches

    cli("data", "preview", few_shapes, "--config", "smoke-yolov2", "--count", 1, "--out", "p.png")
    config = with_settings(load_config("smoke-yolov2"), {"data.path": few_shapes})
    batches = Batches(
        training_sets(config.data)[0], config.model.input_spec, config.augment, config.train, False
    )
    shown = np.asarray(Image.open("p.png"))[6:-6, 6:-6]
    assert 0.4 < (shown == batches.examples(0, [0])[0].pixels).all(2).mean() < 1
    assert cli("data", "preview", few_shapes).out.strip().endswith("preview.png")
    assert (
        "inside the dataset"
        in cli("data", "preview", few_shapes, "--out", few_shapes / "p.png", code=2).err
    )


@pytest.mark.parametrize("format", ONE_IMAGE)
def test_every_format_gives_a_name_in_one_spelling(tmp_path, format):
    def with_accents_apart(content):
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        return unicodedata.normalize("NFD", text)

    files = {name: with_accents_apart(content) for name, content in ONE_IMAGE[format].items()}
    assert Read(lay_out(tmp_path, {"a.jpg": None, **files})).objects() == OBJECTS


def test_a_coco_file_that_starts_with_a_comment_is_named_as_bad_json(tmp_path):
    lay_out(tmp_path, {"a.jpg": None, "l.json": f"// exported\n{json.dumps(coco())}"})
    (error,) = Read(tmp_path).errors
    assert error.file.endswith("l.json")
    assert "is not valid JSON" in error.message


def test_accents_stored_apart_from_their_letters_make_no_second_class(tmp_path):
    apart = unicodedata.normalize("NFD", "dög")
    lay_out(tmp_path, {"a.jpg": None, "a.xml": voc(objects=[*OBJECTS, (apart, [1, 1, 9, 9])])})
    assert Read(tmp_path).only.classes == ("cat", "dög")
    assert Read(tmp_path, class_map={apart: None}).objects() == OBJECTS[:1]


@pytest.mark.parametrize("name", [None, ""])
def test_an_object_with_no_class_name_is_reported(tmp_path, name):
    shape = {"label": name, "shape_type": "rectangle", "points": [[1, 1], [9, 9]]}
    lay_out(tmp_path, {"a.jpg": None, "a.json": labelme(shapes=[shape])})
    assert Read(tmp_path).codes == {"unnamed-class"}
    assert Read(tmp_path, class_map={"": "cat"}).objects() == [("cat", [1, 1, 9, 9])]


def test_a_data_yaml_with_old_mac_line_ends_gives_its_names(tmp_path):
    files = {"a.jpg": None, "a.txt": YOLO, "data.yaml": "train: .\rnames: [cat, dög]\r"}
    assert Read(lay_out(tmp_path, files)).objects() == OBJECTS
