import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.measure import label, regionprops

from detcli.media.raster import Raster
from detcli.results.contents import measure_contents
from detcli.results.measurements import measure
from detcli.structures.instances import Instances, object_array
from detcli.structures.masks import Bitmap

RANDOM = np.random.default_rng(0)
IDS = label(gaussian_filter(RANDOM.normal(size=(160, 200)), 5) > 0.05)


def found_in(regions):
    boxes = np.array([region.bbox for region in regions], float)[:, [1, 0, 3, 2]]
    masks = object_array([Bitmap(region.label == IDS).to_rle(*IDS.shape) for region in regions])
    return Instances(boxes, np.zeros(len(boxes), int), masks=masks)


@pytest.mark.parametrize(("dtype", "channels"), [("u1", 3), ("u2", 1), ("u2", 5), ("f4", 2)])
def test_measurements_are_those_of_regionprops(dtype, channels):
    values = (RANDOM.random((*IDS.shape, channels)) * (255 if dtype == "u1" else 4095)).astype(
        dtype
    )
    regions = regionprops(IDS, values)
    found = found_in(regions)
    sizes, contents = measure(found), measure_contents(found, Raster(values))
    assert sizes.areas.tolist() == [region.area for region in regions]
    # scikit-image counts from the centre of the first pixel.
    np.testing.assert_allclose(sizes.centroids - 0.5, [region.centroid[::-1] for region in regions])
    np.testing.assert_allclose(contents.means, [r.intensity_mean for r in regions], rtol=1e-5)
    on_edge = np.concatenate([IDS[0], IDS[-1], IDS[:, 0], IDS[:, -1]])
    assert contents.touches_edge.tolist() == [region.label in on_edge for region in regions]
    assert 0 < contents.touches_edge.sum() < len(regions)
    is_large = sizes.areas > 200
    crofton = np.array([region.perimeter_crofton for region in regions])
    np.testing.assert_allclose(sizes.lengths[is_large, 0], crofton[is_large], rtol=0.08)


def test_a_box_has_the_pixels_whose_centres_it_holds_and_no_data_is_left_out():
    values = np.arange(48, dtype=np.float32).reshape(6, 8, 1)
    values[4, 5:7, 0] = np.nan, -9999
    boxes = np.array([[1.4, 1.2, 3.4, 2.6], [4, 4, 7.5, 5], [5, 4, 7, 5], [2.1, 2.1, 2.2, 2.2]])
    means, touches = measure_contents(Instances(boxes, np.zeros(4, int)), Raster(values))
    np.testing.assert_array_equal(means[:, 0], [(9 + 10 + 17 + 18) / 4, 36, np.nan, 18])
    assert touches.tolist() == [False, True, False, False]


def test_lengths_follow_pixels_that_are_not_square():
    masks = object_array([Bitmap(np.ones((40, 60), bool), 5, 5).to_rle(80, 80)])
    found = Instances(np.array([[5.0, 5, 65, 45]]), np.zeros(1, int), masks=masks)
    assert measure(found, aspect=2).lengths[0] == pytest.approx([280, 80, 60], rel=0.02)
