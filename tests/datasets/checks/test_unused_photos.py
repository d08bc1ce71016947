import pytest

from detcli.config.data import DataConfig
from detcli.datasets.splits.build import training_sets
from tests.datasets.files import CAT_MASK, ONE_IMAGE, Read, coco, lay_out, png


@pytest.mark.parametrize("other", ["old/b.jpg", "new/b.jpg", "new/c.png"])
@pytest.mark.parametrize("format", ONE_IMAGE)
def test_a_photo_with_no_labels_is_named_once(tmp_path, format, other):
    files = {f"old/{name}": content for name, content in ONE_IMAGE[format].items()}
    found = Read(lay_out(tmp_path, {"old/a.jpg": None, other: None, **files}))
    (problem,) = found.problems
    assert len(found.only) == 1 and problem.code == "unlabelled-images"
    assert other[4:] in problem.message


def test_a_namesake_of_a_labelled_photo_is_named(tmp_path):
    files = {"old/a.jpg": None, "old/a.xml": ONE_IMAGE["voc"]["a.xml"], "new/a.jpg": None}
    assert "new/a.jpg" in Read(lay_out(tmp_path, files)).message("unlabelled-images")


def test_training_names_unlisted_photos_and_none_of_a_split_that_it_does_not_use(tmp_path, caplog):
    names = {"train": "a.jpg", "val": "b.jpg", "test": "c.jpg"}
    files = {f"{split}.json": coco(name) for split, name in names.items()}
    lay_out(tmp_path, files | dict.fromkeys([*names.values(), "d.jpg"]))
    training_sets(DataConfig(path=tmp_path))
    assert "1 images have no labels, and are left out (d.jpg)" in caplog.text


def test_photos_with_masks_in_another_split_are_not_named(tmp_path, caplog):
    mask = png(CAT_MASK.astype("uint8") * 255)
    for split in ("train", "val", "test"):
        lay_out(tmp_path / split, {"a.jpg": None, "a_mask.png": mask})
    training_sets(DataConfig(path=lay_out(tmp_path, {"new/b.jpg": None})))
    assert "1 images have no labels, and are left out (new/b.jpg)" in caplog.text


def test_one_label_file_answers_for_its_folder_unless_it_shares_it(tmp_path):
    lay_out(tmp_path, {"l.json": coco(), "a.jpg": None, "b.jpg": None, "other/c.jpg": None})
    assert "(b.jpg)" in Read(tmp_path / "l.json").message("unlabelled-images")
    assert not Read(lay_out(tmp_path, {"m.json": coco("b.jpg")}) / "l.json").problems
