import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detcli.structures import rle
from detcli.structures.mask_to_polygons import join_rings, mask_to_polygons, rings_of
from detcli.structures.masks import Bitmap, Polygons


@given(st.integers(0, 1000))
def test_polygons_stay_within_about_a_pixel_of_blobs_with_holes(seed):
    noise = np.random.default_rng(seed).normal(size=(6, 6))
    pixels = cv2.resize(noise, (120, 90), interpolation=cv2.INTER_CUBIC) > -0.3
    rings = mask_to_polygons(Bitmap(pixels).trimmed())
    differs = rle.decode(Polygons(rings).to_rle(90, 120)) != pixels
    framed = np.pad(pixels, 1).astype(np.uint8)
    depth = sum(cv2.distanceTransform(side, cv2.DIST_L2, 5) for side in (framed, 1 - framed))
    assert depth[1:-1, 1:-1][differs].max(initial=0) <= 2  # A pixel at the edge has a depth of 1.
    assert sum(map(len, rings)) < 130


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (2, 2), (20, 30)])
def test_a_rectangle_keeps_its_four_corners_however_thin(shape):
    (ring,) = mask_to_polygons(Bitmap(np.ones(shape, bool), left=5, top=7))
    corners = {(x, y) for x in (5, 5 + shape[1]) for y in (7, 7 + shape[0])}
    assert sorted(map(tuple, ring)) == sorted(corners)


@given(st.integers(0, 1000))
def test_exact_rings_cover_the_same_pixels_apart_and_joined(seed):
    pixels = np.random.default_rng(seed).random((12, 15)) > 0.4
    first, *others = rings_of(Bitmap(pixels))
    for rings in ([first, *others], [join_rings(first, others)]):
        assert np.array_equal(rle.decode(Polygons(rings).to_rle(12, 15)), pixels)
