import numpy as np

from detcli.structures.affine import scaling, translation
from detcli.structures.instances import Instances, concatenate, object_array
from detcli.structures.masks import Bitmap, Polygons
from tests.structures.test_masks import encoded_by_pycocotools


def test_indexing_instances_filters_every_field():
    masks = object_array([encoded_by_pycocotools(np.eye(3) * keep) for keep in (0, 1, 0)])
    found = Instances(np.arange(12).reshape(3, 4), np.arange(3), np.array([0.1, 0.9, 0.2]), masks)
    for chosen in (found[found.scores > 0.5], found[1], found[1:2]):
        assert (chosen.boxes.tolist(), chosen.labels.tolist()) == ([[4, 5, 6, 7]], [1])
        assert np.array_equal(chosen.dense_masks(), np.eye(3)[None])


def test_track_ids_follow_their_rows_into_dicts():
    found = Instances(np.zeros((3, 4)), np.arange(3), track_ids=np.array([7, 0, 2]))
    joined = concatenate([found[::-1], found[0]])
    assert [each["track"] for each in joined.to_dicts()] == [2, None, 7, 7]
    assert "track" not in Instances(found.boxes, found.labels).to_dicts()[0]


def test_boxes_and_every_form_of_mask_make_a_quarter_turn_together():
    pixels = np.zeros((6, 10), bool)
    pixels[1:3, 2:7] = True
    corners = np.array([[2, 1], [7, 1], [7, 3], [2, 3]], float)
    forms = [encoded_by_pycocotools(pixels), Bitmap(pixels).trimmed(), Polygons([corners]), None]
    objects = Instances(np.tile([2, 1, 7, 3], (4, 1)), np.zeros(4), masks=object_array(forms))
    anticlockwise = np.array([[0, 1, 0], [-1, 0, 10], [0, 0, 1]])
    turned = objects.transformed(anticlockwise, size=(10, 6))
    assert turned.boxes.tolist() == [[1, 3, 3, 8]] * 4
    encoded, bitmap, polygons, absent = turned.masks
    wanted = encoded_by_pycocotools(np.rot90(pixels))
    assert [encoded, bitmap.to_rle(10, 6), polygons.to_rle(10, 6), absent] == [wanted] * 3 + [None]
    assert objects.masks.tolist() == forms


def test_a_rotated_objects_box_comes_from_its_mask():
    diamond = Polygons([np.array([[1, 0], [0, 1], [-1, 0], [0, -1]], float)])
    boxes, masks = np.tile([-1, -1, 1, 1], (2, 1)), object_array([diamond, None])
    # An eighth of a turn, with the zoom that takes the diamond's corners to (1, 1) and so on.
    matrix = np.array([[1, -1, 0], [1, 1, 0], [0, 0, 1]])
    turned = Instances(boxes, np.zeros(2), masks=masks).transformed(matrix)
    assert turned.boxes.tolist() == [[-1, -1, 1, 1], [-2, -2, 2, 2]]


def test_moved_boxes_are_clipped_to_the_image_and_stay_float32():
    found = Instances(np.float32([[0, 2, 4, 8]]), np.zeros(1))
    moved = found.transformed(translation(-1, 0) @ scaling(2, 3), size=(20, 30))
    assert (moved.boxes.tolist(), moved.boxes.dtype) == ([[0, 6, 7, 20]], np.float32)
