"""The photos are 1280 x 1280, so an object of s pixels has p of them in an input of 1280 p / s."""

import pytest

from detcli.autoconfig.input_size import resolve_input
from detcli.autoconfig.statistics import DatasetStatistics
from detcli.config.loader import load_config, with_settings
from tests.datasets.files import Read, coco, photo, ring, voc, write


@pytest.fixture
def resolved(tmp_path):
    def resolve(sides, settings):
        objects = [("cat", [i, i, i + side, i + side]) for i, side in enumerate(sides)]
        photo(tmp_path / "a.jpg", size=(1280, 1280))
        write(tmp_path / "a.xml", voc(objects=objects, size=(1280, 1280)))
        config = with_settings(load_config("yolov2-resnet18"), settings)
        config = resolve_input(config, DatasetStatistics.of(Read(tmp_path).only))
        return config.model.input.size, config.augment.patchwork

    return resolve


@pytest.mark.parametrize(("side", "size"), [(54, 320), (36, 480), (10, 640), (200, 224)])
def test_small_objects_get_the_pixels_that_they_need_within_bounds(resolved, side, size):
    assert resolved([side, 900], {"train.epochs": 10}) == ((size, size), None)


def test_the_input_grows_with_the_minutes_until_the_objects_have_pixels_enough(resolved):
    """One photo is seen 40 times in 7 seconds at 416 x 416 pixels, by the rate of two cores."""
    sizes = [resolved([54, 900], {"train.minutes": s / 60})[0][0] for s in (1, 7, 60, 6000)]
    assert sizes == [320, 416, 512, 512]


@pytest.mark.parametrize(("seconds", "size"), [(1, 320), (7, 352)])
def test_masks_get_a_larger_floor_and_fewer_pixels_from_a_minute(tmp_path, seconds, size):
    box = [0, 0, 66, 66]  # It needs an input of 262, and gains up to one of 427.
    labels = coco(objects=[("cat", box)], segmentation=[ring(box)])
    labels["images"][0].update(width=1280, height=1280)
    photo(tmp_path / "a.jpg", size=(1280, 1280))
    write(tmp_path / "labels.json", labels)
    config = with_settings(load_config("maskrcnn-r18-lite"), {"train.minutes": seconds / 60})
    assert resolve_input(config, DatasetStatistics.of(Read(tmp_path).only)).model.input.size == (
        size,
        size,
    )


@pytest.mark.parametrize(
    ("sides", "size", "patchwork"),
    [
        ([44], 640, 256),
        ([44, 190], 640, 384),  # The larger object has 95 pixels.
        ([44, 260], 384, None),  # 544 squared is over half of 640 squared.
        ([10], 800, 256),
    ],
)
def test_a_patchwork_is_used_where_all_objects_are_small(resolved, sides, size, patchwork):
    assert resolved(sides, {"train.epochs": 10}) == ((size, size), patchwork)


@pytest.mark.parametrize(
    ("settings", "size", "patchwork"),
    [
        ({"augment.patchwork": None}, 384, None),
        ({"augment.patchwork": 128}, 640, 128),
        ({"model.input.size": 320}, 320, None),
        ({"model.input.size": 1280}, 1280, 256),
    ],
)
def test_what_the_user_gives_is_kept(resolved, settings, size, patchwork):
    assert resolved([44], {"train.epochs": 10, **settings}) == ((size, size), patchwork)
