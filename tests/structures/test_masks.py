import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask

from detcli.structures.affine import scaling, translation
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
