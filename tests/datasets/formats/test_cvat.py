import numpy as np

from tests.datasets.files import CAT_MASK, cvat, mask_of


def test_cvat_polygons_and_masks(read):
    shapes = (
        '<mask label="cat" rle="1, 2, 2, 1" left="10" top="5" width="3" height="2"/>'
        '<polygon label="cat" points="10,5;30,5;30,15;10,15" group_id="2"/>'
        '<mask label="cat" rle="0, 200" left="10" top="15" width="20" height="10" group_id="2"/>'
        '<polyline label="cat" points="1,1;2,2"/>'
    )
    found = read("l.xml", cvat(shapes=shapes))
    assert np.argwhere(mask_of(found)).tolist() == [[5, 11], [5, 12], [6, 12]]
    assert np.array_equal(mask_of(found, 1), CAT_MASK)
    assert "skipped-shape" in found.codes
