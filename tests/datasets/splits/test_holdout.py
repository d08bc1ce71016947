"""Which photos are validated on."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import ImageOps

from detcli.config.data import DataConfig
from detcli.datasets.splits.build import evaluation_set, one_split, training_sets
from detcli.datasets.splits.folds import assign_folds
from detcli.datasets.splits.leakage import add_photo_hashes, was_seen
from detcli.datasets.splits.record import split_rows
from detcli.errors import UsageError
from tests.datasets.splits.scenes import clip, names, roboflow, save, sides, stills


def hashes(path):
    return add_photo_hashes(one_split(DataConfig(path=path)), ())


@pytest.mark.parametrize("first", range(0, 100, 20))
def test_the_share_is_kept(tmp_path, first):
    stills(tmp_path, range(first, first + 20))
    assert len(sides(tmp_path)[1]) == 3


def test_a_new_photo_displaces_at_most_one(tmp_path):
    stills(tmp_path, range(30))
    for number in range(30, 36):
        before = set(sides(tmp_path)[1])
        stills(tmp_path, [number])
        assert len(before - set(sides(tmp_path)[1])) <= 1


def test_a_clip_stays_on_one_side(tmp_path):
    for number in range(7):
        clip(tmp_path, number, 6)
    _, val = sides(tmp_path)
    assert len(val) == 6 and len({name.split("_")[0] for name in val}) == 1


def test_a_class_keeps_its_only_photo(tmp_path):
    stills(tmp_path, range(4))
    for number in range(6):
        save(tmp_path / f"rare{number}.jpg", 100 + number, name=f"class{number}")
    _, val = sides(tmp_path, val_share=0.9)
    assert len(val) == 3 and all(name.startswith("still") for name in val)


@pytest.mark.parametrize("scored", ["valid", "test"])
def test_a_copy_of_a_scored_photo_is_left_out_of_training(cli, tmp_path, scored):
    for photo in range(8):
        save(tmp_path / "train" / roboflow(f"p{photo}", 0), photo)
    save(tmp_path / scored / roboflow("p0", 1), 0, turn=ImageOps.mirror)
    save(tmp_path / scored / roboflow("p1", 1), 77)  # another photo, of the same name
    shutil.copy(tmp_path / "train" / roboflow("p2", 0), save(tmp_path / scored / "x.jpg", 2))
    config = DataConfig(path=tmp_path)
    sets = training_sets(config)
    used = names(sets.train) + (names(sets.val) if scored == "test" else [])
    assert sorted(used) == [roboflow(f"p{photo}", 0) for photo in (1, 3, 4, 5, 6, 7)]
    resumed = training_sets(config, sets.record)
    assert sets.record.changes(resumed.train, resumed.val) == {}
    assert roboflow("p0", 1) in cli("data", "check", tmp_path).out


def test_a_run_that_trained_on_a_copy_resumes_with_it(tmp_path):
    stills(tmp_path / "train", range(4))
    save(tmp_path / "val/copy.png", 0)
    config = DataConfig(path=tmp_path)
    sets = training_sets(config)
    assert len(sets.train) == 3
    record = replace(sets.record, rows=split_rows(one_split(config), sets.val, tmp_path))
    assert len(sides(tmp_path, record)[0]) == 4


def test_a_named_group_in_both_splits_is_left_out_of_training(tmp_path):
    stills(tmp_path / "train/p1", [0, 1]), stills(tmp_path / "train/p2", [2])
    stills(tmp_path / "val/p1", [3])
    assert sides(tmp_path, group_by=r"p\d") == (["still_002.jpg"], ["still_003.jpg"])


def test_a_validation_split_that_repeats_training_counts_only_on_purpose(tmp_path):
    stills(tmp_path / "train", range(7)), stills(tmp_path / "val", range(7))
    assert list(map(len, sides(tmp_path))) == [6, 1]
    assert list(map(len, sides(tmp_path, val_split="train", learnt=hashes(tmp_path)))) == [7, 7]


def test_a_video_in_two_splits_is_reported(cli, tmp_path):
    stills(tmp_path / "train", range(9)), clip(tmp_path / "train", 0, 9)
    (tmp_path / "val").mkdir()
    for file in tmp_path.glob("train/clip0_[37].*"):
        file.rename(tmp_path / "val" / file.name)
    assert "video frames next to" in cli("data", "check", tmp_path).out


def test_training_on_from_a_run_validates_on_the_same_photos(tmp_path):
    stills(tmp_path, range(20))
    first = training_sets(DataConfig(path=tmp_path))
    assert sides(tmp_path, learnt=add_photo_hashes(first.train, ()))[1] == names(first.val)


def test_learnt_photos_are_not_held_out(tmp_path):
    stills(tmp_path, range(20))
    learnt = hashes(tmp_path)
    assert sides(tmp_path, learnt=learnt)[1] == []
    stills(tmp_path, range(20, 26))
    _, val = sides(tmp_path, learnt=learnt)
    assert 0 < len(val) < 6 and min(val) >= "still_020.jpg"


def test_learnt_photos_leave_the_users_validation_split_even_with_new_metadata(tmp_path):
    stills(tmp_path / "old", [5], comment="As it was")
    stills(tmp_path / "new/train", range(3)), stills(tmp_path / "new/val", [5, 6])
    train, val = sides(tmp_path / "new", learnt=hashes(tmp_path / "old"))
    assert "still_005.jpg" in train and val == ["still_006.jpg"]


def test_a_copy_of_a_learnt_photo_was_seen(tmp_path):
    stills(tmp_path, [0])
    learnt = hashes(tmp_path)
    save(tmp_path / "copy.png", 0), stills(tmp_path, [1])
    dataset = one_split(DataConfig(path=tmp_path))
    assert names(dataset.subset(was_seen(dataset, learnt))) == ["copy.png", "still_000.jpg"]


def test_a_share_of_zero_trains_on_all_but_the_test_split(tmp_path):
    for number, split in enumerate(["train", "val", "test"]):
        stills(tmp_path / split, [number])
    config = DataConfig(path=tmp_path, val_share=0)
    sets = training_sets(config)
    assert (names(sets.train), len(sets.val)) == (["still_000.jpg", "still_001.jpg"], 0)
    assert training_sets(config, sets.record).record.rows == sets.record.rows
    with pytest.raises(UsageError, match="no validation images"):
        evaluation_set(config, None, sets.record)
    assert sides(tmp_path, val_share=0, val_split="val") == (["still_000.jpg"], ["still_001.jpg"])


def test_folds_are_balanced_and_keep_groups_whole(tmp_path):
    stills(tmp_path, [99])
    learnt = hashes(tmp_path)
    stills(tmp_path, range(9)), stills(tmp_path, range(9, 12), name="dog")
    save(tmp_path / "only.jpg", 50, name="bird")
    for number in range(3):
        clip(tmp_path, number, 4)
    config = DataConfig(path=tmp_path)
    dataset = one_split(config)
    folds = assign_folds(dataset, config, 3, learnt)
    assert names(dataset.subset(folds < 0)) == ["only.jpg", "still_099.jpg"]
    for fold in (dataset.subset(folds == number) for number in range(3)):
        assert (len(fold.boxes_of("cat")), len(fold.boxes_of("dog"))) == (7, 1)
        assert len({name[:5] for name in names(fold) if name.startswith("clip")}) == 1
    backwards = dataset.subset(np.arange(len(dataset))[::-1])
    assert (assign_folds(backwards, config, 3, learnt)[::-1] == folds).all()
    with pytest.raises(UsageError, match="there are 15"):
        assign_folds(dataset, config, 16, learnt)
