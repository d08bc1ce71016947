"""The photos are 1280 x 1280, so an object of s pixels has p of them in an input of 1280 p / s."""

import pytest

from detcli.config.loader import load_config, with_settings
from detcli.models.input_size import settle_input
from tests.data.files import Read, coco, photo, ring, voc, write


@pytest.fixture
def settled(tmp_path):
    def settle(sides, settings):
        objects = [("cat", [i, i, i + side, i + side]) for i, side in enumerate(sides)]
        photo(tmp_path / "a.jpg", size=(1280, 1280))
        write(tmp_path / "a.xml", voc(objects=objects, size=(1280, 1280)))
        config = with_settings(load_config("yolov2-resnet18"), settings)
        config = settle_input(config, Read(tmp_path).only)
        return config.model.input.size, config.augment.patchwork

    return settle


@pytest.mark.parametrize(("side", "size"), [(54, 320), (36, 480), (10, 640), (200, 224)])
def test_small_objects_get_the_pixels_that_they_need_within_bounds(settled, side, size):
    assert settled([side, 900], {"train.epochs": 10}) == ((size, size), None)


@pytest.mark.parametrize(("affordable", "size"), [(100, 320), (416, 416), (5000, 512)])
def test_minutes_beyond_forty_epochs_go_to_pixels(settled, affordable, size):
    minutes = 40 * affordable**2 / 60e6
    assert settled([54, 900], {"train.minutes": minutes}) == ((size, size), None)


@pytest.mark.parametrize(("affordable", "size"), [(100, 320), (416, 416)])
def test_masks_get_a_larger_floor_and_fewer_pixels_from_a_minute(tmp_path, affordable, size):
    box = [0, 0, 66, 66]  # It needs an input of 262, and gains up to one of 427.
    labels = coco(objects=[("cat", box)], segmentation=[ring(box)])
    labels["images"][0].update(width=1280, height=1280)
    photo(tmp_path / "a.jpg", size=(1280, 1280))
    write(tmp_path / "labels.json", labels)
    minutes = 40 * affordable**2 / 45e6
    config = with_settings(load_config("maskrcnn-r18-lite"), {"train.minutes": minutes})
    assert settle_input(config, Read(tmp_path).only).model.input.size == (size, size)


@pytest.mark.parametrize(
    ("sides", "size", "patchwork"),
    [
        ([44], 640, 256),
        ([44, 190], 640, 384),  # The larger object has 95 pixels.
        ([44, 260], 384, None),  # 544 squared is over half of 640 squared.
        ([10], 800, 256),
    ],
)
def test_a_patchwork_is_used_where_all_objects_are_small(settled, sides, size, patchwork):
    assert settled(sides, {"train.epochs": 10}) == ((size, size), patchwork)


@pytest.mark.parametrize(
    ("settings", "size", "patchwork"),
    [
        ({"augment.patchwork": None}, 384, None),
        ({"augment.patchwork": 128}, 640, 128),
        ({"model.input.size": 320}, 320, None),
        ({"model.input.size": 1280}, 1280, 256),
    ],
)
def test_what_the_user_gives_is_kept(settled, settings, size, patchwork):
    assert settled([44], {"train.epochs": 10, **settings}) == ((size, size), patchwork)
