import json

import pytest

from detcli.autoconfig.hardware import Hardware
from detcli.autoconfig.resolve import resolve
from detcli.config.loader import load_config
from tests.datasets.files import Read, photo, ring


@pytest.mark.parametrize(
    ("outlined", "enabled", "semantic"),
    [({0, 1, 2}, True, True), ({0, 2}, True, True), ({0, 1}, True, False), (set(), False, False)],
)
def test_the_semantic_head_is_used_if_every_class_has_masks(tmp_path, outlined, enabled, semantic):
    objects = [
        {"id": row, "image_id": 1, "category_id": category, "bbox": [10, 10, 20, 20]}
        | ({"segmentation": [[10, 10, 30, 10, 30, 30]]} if row in outlined else {})
        for row, category in enumerate([1, 1, 2])
    ]
    objects[1]["bbox"] = [5, 5, 30, 30]
    document = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 64, "height": 64}],
        "categories": [{"id": 1, "name": "nut"}, {"id": 2, "name": "bolt"}],
        "annotations": objects,
    }
    photo(tmp_path / "a.jpg", size=(64, 64))
    (tmp_path / "labels.json").write_text(json.dumps(document))
    head = resolve(
        load_config("maskrcnn-r18-lite"), Read(tmp_path).only, Hardware()
    ).model.mask_head
    assert (head.enabled, head.semantic) == (enabled, semantic)


@pytest.mark.parametrize(
    ("side", "tiny_count", "stride", "smallest_anchor"),
    [(30, 5, 4, 12), (30, 0, 8, 48), (200, 5, 8, 64)],
)
def test_a_few_tiny_objects_get_a_level_where_patchwork_makes_it_cheap(
    tmp_path, side, tiny_count, stride, smallest_anchor
):
    sides = [4] * tiny_count + [side] * (100 - tiny_count)
    objects = [
        {"image_id": 1, "category_id": 1, "segmentation": [ring([x, x, x + own, x + own])]}
        for x, own in enumerate(sides)
    ]
    document = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 640, "height": 640}],
        "categories": [{"id": 1, "name": "nucleus"}],
        "annotations": objects,
    }
    photo(tmp_path / "a.jpg", size=(640, 640))
    (tmp_path / "labels.json").write_text(json.dumps(document))
    config = resolve(load_config("maskrcnn-r18-lite"), Read(tmp_path).only, Hardware())
    assert bool(config.augment.patchwork) == (side == 30)
    assert config.model.pyramid.finest_stride == stride
    assert config.model.rpn.anchor_sizes[0] == pytest.approx(smallest_anchor, rel=0.3)
