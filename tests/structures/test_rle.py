import pytest
from hypothesis import given
from hypothesis import strategies as st

from detcli.structures import rle
from tests.structures.test_masks import bitmaps, encoded_by_pycocotools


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
