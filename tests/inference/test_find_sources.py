"""A dataset's folder stands for its photos, and not for its mask images."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detcli.inference.sources.find import find_sources, many_sources
from tests.datasets.files import lay_out


def found_in(root, photos, masks):
    lay_out(root, dict.fromkeys(photos))
    for name in masks:
        (root / name).parent.mkdir(exist_ok=True)
        Image.fromarray(np.pad(np.full((10, 50), 255, np.uint8), 15)).save(root / name)
    by_command, by_python = find_sources([str(root)]), list(many_sources(root))
    assert [each.content for each in by_command] == [each.content for each in by_python]
    return {Path(each.content).relative_to(root).as_posix() for each in by_command}


@pytest.mark.parametrize(
    ("photos", "masks"),
    [
        (["images/a.jpg", "images/b.jpg"], ["masks/a.png", "masks/b.png"]),
        (["a.tif", "b.tif"], ["a_mask.png"]),
        (["JPEGImages/a.jpg"], ["SegmentationObject/a.png", "SegmentationClass/a.png"]),
        (["a.jpg"], ["a.png"]),
        (["ann.jpg", "ann_mask.jpg", "with_mask/ann.jpg"], []),
    ],
)
def test_masks_are_left_out_and_photos_named_like_them_are_not(tmp_path, photos, masks):
    assert found_in(tmp_path, photos, masks) == set(photos)


def test_a_flat_picture_that_belongs_to_no_photo_is_kept(tmp_path):
    assert found_in(tmp_path, ["a.jpg"], ["label_7.png"]) == {"a.jpg", "label_7.png"}
