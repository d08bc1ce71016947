import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask

from detcli.structures import rle
from detcli.structures.affine import scaling, translation
from detcli.structures.instances import Instances, object_array
from detcli.structures.masks import Bitmap

bitmaps = arrays(bool, st.tuples(st.integers(1, 40), st.integers(1, 40)))


def encoded_by_pycocotools(pixels):
    encoded = coco_mask.encode(np.asfortranarray(pixels, np.uint8))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


@given(bitmaps)
def test_a_cropped_bitmap_encodes_as_pycocotools_encodes_the_whole(pixels):
    assert Bitmap(pixels).trimmed().to_rle(*pixels.shape) == encoded_by_pycocotools(pixels)


@given(bitmaps)
def test_an_rle_decodes_to_the_objects_own_box(pixels):
    bitmap, wanted = Bitmap.from_rle(encoded_by_pycocotools(pixels)), Bitmap(pixels).trimmed()
    assert bitmap.box().tolist() == wanted.box().tolist()
    assert np.array_equal(bitmap.pixels, wanted.pixels)


def test_a_flipped_bitmap_moves_by_whole_pixels():
    pixels = np.array([[1, 1, 0], [1, 0, 1]], bool)
    moved = Bitmap(pixels, left=2, top=5).transformed(translation(10, 0) @ scaling(-1, 1))
    assert (moved.left, moved.top, moved.pixels.tolist()) == (5, 5, pixels[:, ::-1].tolist())


@pytest.mark.parametrize("counts", [[3, 4], [10, -4], "", "1~", "o" * 30 + "0", [[3], [3]], "7"])
def test_runs_that_do_not_fit_the_image_are_refused(counts):
    with pytest.raises(ValueError, match="run"):
        rle.validated(
            [{"size": [2, 3], "counts": each} for each in ("6", counts, "06")], [(2, 3)] * 3
        )


@given(st.lists(bitmaps, max_size=6), st.integers(1, 60))
def test_any_masks_that_pycocotools_encoded_pass_together(masks, zoom):
    encoded = [encoded_by_pycocotools(pixels.repeat(zoom, 0).repeat(zoom, 1)) for pixels in masks]
    assert rle.validated(encoded, [mask["size"] for mask in encoded]) == encoded


def test_indexing_instances_filters_every_field():
    masks = object_array([encoded_by_pycocotools(np.eye(3) * keep) for keep in (0, 1, 0)])
    found = Instances(np.arange(12).reshape(3, 4), np.arange(3), np.array([0.1, 0.9, 0.2]), masks)
    for chosen in (found[found.scores > 0.5], found[1], found[1:2]):
        assert (chosen.boxes.tolist(), chosen.labels.tolist()) == ([[4, 5, 6, 7]], [1])
        assert np.array_equal(chosen.dense_masks(), np.eye(3)[None])


@given(st.lists(arrays(bool, st.tuples(st.integers(1, 9), st.integers(1, 9))), max_size=4))
def test_areas_and_centroids_from_runs_are_those_of_the_pixels(images):
    areas, centroids = rle.areas_and_centroids([Bitmap(p).to_rle(*p.shape) for p in images])
    assert areas.tolist() == [pixels.sum() for pixels in images]
    for pixels, centroid in zip(images, centroids, strict=True):
        wanted = np.argwhere(pixels).mean(0)[::-1] + 0.5 if pixels.any() else [np.nan] * 2
        np.testing.assert_allclose(centroid, wanted)
