"""Which photos count as one."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from detcli.config.data import DataConfig
from detcli.datasets.dataset import concat_datasets
from detcli.datasets.reader import read_dataset
from detcli.datasets.splits.groups import find_groups
from detcli.datasets.splits.names import distinct
from detcli.errors import UsageError
from tests.datasets.files import voc, write
from tests.datasets.splits.scenes import clip, roboflow, save, stills


def group_sizes(path, **settings):
    """Of the groups with more than one image."""
    config = DataConfig(path=path, **settings)
    splits = read_dataset(path, config)
    dataset = concat_datasets([splits[name] for name in distinct(splits)])
    return sorted(size for size in np.bincount(find_groups(dataset, config, 0.2)) if size > 1)


def test_a_picture_is_one_photo_in_any_file(tmp_path):
    stills(tmp_path, range(8))
    original = Image.open(save(tmp_path / "a.png", 50, (8, 8)))
    for name in ("b.jpg", "c.bmp", "d.tif"):
        save(tmp_path / name, 50, (8, 8))
    save(tmp_path / "e.jpg", 50, (8, 8), quality=95, comment="Other metadata")
    original.resize((192, 192)).save(tmp_path / "f.png")
    write(tmp_path / "f.xml", voc("f.png", [("cat", [16, 16, 48, 48])], (192, 192)))
    assert group_sizes(tmp_path) == [6]


def test_roboflows_variants_are_one_photo(tmp_path):
    turns = [None, ImageOps.mirror, lambda image: ImageOps.invert(image).rotate(30)]
    for photo in range(6):
        for number, turn in enumerate(turns):
            save(tmp_path / roboflow(f"p{photo}", number), photo, turn=turn)
    assert group_sizes(tmp_path) == [3] * 6


def test_photos_that_were_uploaded_under_one_name_are_not(tmp_path):
    for photo in range(20):
        save(tmp_path / roboflow("image", photo), photo)
    save(tmp_path / roboflow("image", 99), 0, turn=ImageOps.flip)
    assert group_sizes(tmp_path) == [2]


def test_frames_are_grouped_by_clip_and_numbered_stills_are_not(tmp_path):
    stills(tmp_path, range(20))
    for number in range(3):
        clip(tmp_path, number, 12)
    assert group_sizes(tmp_path) == [12] * 3


def test_a_fast_object_before_a_fixed_camera_makes_a_run(tmp_path):
    for frame in range(30):
        lane, step = divmod(frame, 10)
        save(tmp_path / f"lane{lane}_{step}.jpg", 0, (8 * step, 40 * lane))
    assert group_sizes(tmp_path) == [10] * 3


def test_a_copy_is_known_even_if_it_is_labelled_otherwise(tmp_path):
    stills(tmp_path, range(8))
    save(tmp_path / "copy.png", 0, name="dog")
    assert group_sizes(tmp_path) == [2]


@pytest.mark.parametrize("cameras", [1, 3])
def test_a_fixed_cameras_photos_are_separate(tmp_path, cameras):
    for camera in range(cameras):
        for shot in range(16):
            place = (shot * 7 % 4 * 24, shot * 5 // 4 % 4 * 24)
            save(tmp_path / f"cam{camera}_{shot}.jpg", camera, place)
    assert group_sizes(tmp_path) == []


def test_one_long_video_is_cut_into_stretches(tmp_path):
    clip(tmp_path, 0, 60)
    assert group_sizes(tmp_path) == [12] * 5


def test_the_user_names_groups_by_a_pattern_within_the_dataset(tmp_path):
    for patient in range(3):
        stills(tmp_path / f"p9/p{patient}", range(4 * patient, 4 * patient + 4))
    assert group_sizes(tmp_path / "p9", group_by=r"p\d") == [4] * 3
    with pytest.raises(UsageError, match="matches no image's path"):
        group_sizes(tmp_path, group_by=r"flight\d")


def test_a_broken_pattern_is_refused(cli):
    arguments = ("data", "check", ".", "--set", "data.group_by=(")
    assert "not a regular expression" in cli(*arguments, code=2).err


@pytest.mark.parametrize("name", ["bccd", "pcb", "raccoon"])
def test_real_stills_are_seldom_grouped(shared_data, name):
    assert sum(group_sizes(shared_data / name)) < 30
