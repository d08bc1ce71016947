import pytest
from PIL import Image

from tests.datasets.files import OBJECTS, Read, coco, lay_out, photo, ring, voc, write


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
