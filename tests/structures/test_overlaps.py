import numpy as np
import pytest

from detcli.structures.box_iou import pairwise_iou
from detcli.structures.instances import Instances, object_array
from detcli.structures.masks import Polygons
from detcli.structures.overlaps import find_overlaps


@pytest.mark.parametrize("with_masks", [False, True])
@pytest.mark.parametrize("count", [0, 1, 600])
def test_every_pair_is_found_once_with_its_iou(count, with_masks):
    random = np.random.default_rng(0)
    corners = random.integers(0, 300, (count, 2))
    boxes = np.hstack([corners, corners + random.integers(1, 30, (count, 2))])
    objects = Instances(boxes, np.zeros(count))
    if with_masks:
        masks = [Polygons(rings).to_rle(330, 330) for rings in objects.polygons()]
        objects = Instances(boxes, objects.labels, masks=object_array(masks))
    pairs, table = find_overlaps(objects), np.eye(count)
    np.add.at(table, (pairs.smaller, pairs.larger), pairs.iou)
    np.add.at(table, (pairs.larger, pairs.smaller), pairs.iou)
    np.testing.assert_allclose(table, pairwise_iou(boxes, boxes))
