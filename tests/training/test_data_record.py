"""A run records how it read and split its data, and `eval` and `--resume` go by that record."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detcli.datasets.splits import holdout
from detcli.datasets.splits.build import evaluation_set
from detcli.evaluation.data_choice import choose_data
from tests.datasets.files import coco, lay_out, voc

TRAIN = "train --config smoke-yolov2 --set train.steps=1 --set train.batch_size=2 --out run"
RESUME = "train --resume run --set train.steps=2"


def labelled(*names):
    return {f"{n}.jpg": None for n in names} | {
        f"{n}.xml": voc(f"{Path(n).name}.jpg") for n in names
    }


def recorded(side):
    with Path("run/split.csv").open(newline="") as file:
        return sorted(row["image"] for row in csv.DictReader(file) if row["split"] == side)


def scored(folder="data", **settings):
    """The images that `eval` scores the run on."""
    data = choose_data(Path("run/best.safetensors"), settings)
    dataset = evaluation_set(data.config, None, data.record)
    paths = (dataset.path(image).resolve() for image in range(len(dataset)))
    return sorted(path.relative_to(Path(folder).resolve()).as_posix() for path in paths)


@pytest.fixture
def run(cli):
    """Two folders, whose photos have the same six names."""
    lay_out(Path("data"), labelled(*(f"{plate}/{n}" for plate in "ab" for n in range(6))))
    cli(*TRAIN.split(), "--data", "data", "--set", "data.val_share=0.4")


def test_the_split_names_each_image_once(run):
    assert Path("run/split.csv").read_text().startswith("image,split")
    everything = sorted(f"{plate}/{n}.jpg" for plate in "ab" for n in range(6))
    assert sorted(recorded("train") + recorded("val")) == everything
    assert scored() == recorded("val") != []


def test_another_hold_out_rule_changes_no_run(cli, run, monkeypatch):
    held, rule = recorded("val"), holdout.held_out
    monkeypatch.setattr(holdout, "held_out", lambda *arguments: ~rule(*arguments))
    assert scored() == held
    cli(*RESUME.split())
    assert recorded("val") == held


def test_new_photos_join_training_and_only_with_force(cli, run):
    held, trained = recorded("val"), recorded("train")
    lay_out(Path("data"), labelled(*(f"c/{n}" for n in range(20))))
    assert scored() == held
    assert "added: training image" in cli(*RESUME.split(), code=2).err
    cli(*RESUME.split(), "--force")
    assert (recorded("val"), len(recorded("train"))) == (held, len(trained) + 20)


def test_photos_that_the_user_sorts_into_splits_later_keep_their_sides(run):
    held = recorded("val")
    Path("data/a").rename("data/train")
    Path("data/b").rename("data/val")
    assert scored() == sorted(name.replace("a/", "train/").replace("b/", "val/") for name in held)


def test_a_moved_dataset_resumes(cli, run):
    held = recorded("val")
    Path("data").rename("moved")
    cli(*RESUME.split(), "--data", "moved")
    assert scored("moved") == held


def test_a_split_that_the_user_asks_for_overrides_the_record(run):
    assert len(scored(**{"data.val_share": 0.99})) == 11


def test_lost_validation_images_are_named(cli, run):
    lost = Path("data", recorded("val")[0])
    lost.unlink()
    lost.with_suffix(".xml").unlink()
    assert recorded("val")[0] in cli("eval", "--model", "run").err


@pytest.mark.parametrize(
    ("content", "words"), [(None, "lost its record"), ("image;split\na;val\n", "is damaged")]
)
def test_the_split_is_not_guessed_without_its_file(cli, run, content, words):
    Path("run/split.csv").unlink() if content is None else Path("run/split.csv").write_text(content)
    assert words in cli("eval", "--model", "run", code=2).err


def test_labels_in_a_second_format_change_no_run(cli, run):
    before = cli("eval", "--model", "run", "--json").json
    lay_out(Path("data"), {"annotations.json": coco("a/0.jpg")})
    assert "several formats" in cli("data", "check", "data", code=2).err
    assert cli("eval", "--model", "run", "--json").json == before
    cli(*RESUME.split())


def test_each_of_several_datasets_keeps_its_own_format(cli):
    lay_out(Path("first"), labelled("a", "b", "c"))
    lay_out(Path("second"), {"d.jpg": None, "labels.json": coco("d.jpg")})
    shutil.copytree("second", "checked")
    cli(*TRAIN.split(), "--data", "first", "--data", "second", "--val", "checked")
    record = json.loads(Path("run/run.json").read_text())
    formats = [each["format"] for each in (*record["datasets"], record["val_dataset"])]
    assert formats == ["voc", "coco", "coco"]
    cli(*RESUME.split())


def test_the_kind_of_masks_is_kept_when_later_masks_suggest_another(cli):
    def add(names, second_value):
        mask = np.zeros((40, 80), np.uint8)
        mask[5:20, 5:20] = mask[5:20, 30:45] = 255
        mask[22:38, 50:70] = second_value
        lay_out(Path("data"), {f"images/{name}.jpg": None for name in names})
        Path("data/masks").mkdir(exist_ok=True)
        for name in names:
            Image.fromarray(mask).save(f"data/masks/{name}.png")

    add("abcd", second_value=255)
    cli(*TRAIN.split(), "--data", "data")
    add("e", second_value=100)
    assert "data.masks=regions" in cli("data", "check", "data").err
    assert "data.masks=binary" in cli("eval", "--model", "run").err


def test_a_name_that_looks_like_a_formula_stays_text_and_is_found_again(cli):
    lay_out(Path("data"), labelled("=a", "=b", "=c"))
    cli(*TRAIN.split(), "--data", "data")
    assert ["'" + name for name in scored()] == recorded("val") != []
    cli(*RESUME.split())
