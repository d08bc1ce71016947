import numpy as np
import pytest

from detcli.config.model import InputConfig
from detcli.media.conversion import Conversion, to_pixels
from detcli.media.raster import Raster
from detcli.media.stretch import Levels, usual_range
from tests.media.fields import field

OLDER_MODEL = InputConfig()


def shown(values, input=OLDER_MODEL, **details):
    return to_pixels(Raster(np.atleast_3d(values), **details), input).astype(int)


def trained_on(*images):
    input = InputConfig(channel_count=np.atleast_3d(images[0]).shape[2])
    levels = [Conversion(Raster(np.atleast_3d(i)), input, "").levels(True) for i in images]
    return input.replace(usual_ranges=tuple(map(usual_range, zip(*levels, strict=True))))


NEW_MODEL = trained_on(*(field(seed=seed) for seed in range(4)))
MODELS = pytest.mark.parametrize("input", [OLDER_MODEL, NEW_MODEL], ids=["older", "new"])


@MODELS
@pytest.mark.parametrize("value", [0, 4095, 65535])
@pytest.mark.parametrize("where", [np.s_[50, 5], np.s_[50:52, 5:7], np.s_[50, :], np.s_[0, 0]])
def test_stray_pixels_do_not_set_the_range(input, value, where):
    clean = field(ground=1000, bright=2000)
    spoilt = clean.copy()
    spoilt[where] = value
    difference = np.abs(shown(spoilt, input) - shown(clean, input))
    difference[where] = 0
    assert difference.max() <= 1


@MODELS
@pytest.mark.parametrize(
    ("value", "nodata"), [(np.nan, None), (np.inf, None), (-9999, None), (-3.4e38, None), (0, 0)]
)
def test_no_data_does_not_set_the_range(input, value, nodata):
    values = field(ground=300, bright=310, noise=0).astype(np.float32)
    values[48:] = value
    pixels = shown(values, input, nodata=nodata)
    assert (pixels[12, 15, 0], pixels[0, 0, 0], pixels[60, 0, 0]) == (255, 0, 0)


@MODELS
@pytest.mark.parametrize("factor", [0.5, 16, 1 / 4095])
def test_exposure_and_units_do_not_matter(input, factor):
    values = field()
    assert np.abs(shown(values * factor, input) - shown(values, input)).max() <= 1


def test_half_the_light_with_the_same_noise_looks_the_same():
    dim = shown(field(ground=75, bright=600), NEW_MODEL)
    assert dim[10:16, 12:20].mean() == pytest.approx(shown(field(), NEW_MODEL)[12, 15, 0], abs=10)


@pytest.mark.parametrize(("ground", "bright"), [(150, 1200), (1200, 150)])
def test_an_empty_field_looks_like_the_background_of_a_full_one(ground, bright):
    full = field(ground=ground, bright=bright)
    input = trained_on(full)
    empty, background = shown(field([], ground, seed=1), input), shown(full, input)[48:]
    assert empty.mean() == pytest.approx(background.mean(), abs=8)
    assert empty.std() < 2.2 * background.std()


@MODELS
def test_a_hot_pixel_is_not_shown_but_a_thin_line_is(input):
    values = field([], noise=0) + field(ground=0, noise=0)
    values[50, 5], values[55, 20:60] = 65535, 65535
    assert shown(values, input)[[50, 55], [5, 30], 0].tolist() == [0, 255]


def test_an_older_model_sees_no_objects_in_noise_either():
    assert shown(field([])).std() < 20


def test_one_small_object_in_a_wide_field_is_not_taken_for_a_stray():
    values = field([(10, 10, 14, 14)], size=(1000, 1000), noise=0)
    values[10:14, 12:14] = 675
    assert shown(values)[11, 10:14, 0].tolist() == [255, 255, 128, 128]


def test_a_bright_speck_of_dirt_does_not_dim_the_objects():
    values = field([(0, 0, 90, 90)], size=(200, 200))
    values[150:155, 150:155] = 60_000
    assert shown(values, NEW_MODEL)[:90, :90].mean() > 200


def test_a_channel_that_is_faint_beside_the_others_stays_faint():
    def image(third):
        return np.dstack([field(), field(bright=9000), field(bright=third)])

    input = trained_on(image(1200), image(675))
    assert shown(image(1200), input)[12, 15] == pytest.approx([255, 255, 255], abs=10)
    assert shown(image(675), input)[12, 15] == pytest.approx([255, 255, 128], abs=10)
    assert shown(image(150), input)[12, 15] == pytest.approx([255, 255, 0], abs=10)


@pytest.mark.parametrize("deviation", [2, 30])
def test_the_noise_is_measured_beside_slopes_and_edges(deviation):
    values = field(noise=deviation, size=(200, 300)) + 3 * np.arange(300, dtype=np.float32)
    noise = Levels.measure(values[..., None], without_specks=False).noise
    assert noise == pytest.approx(deviation, rel=0.06)


@MODELS
@pytest.mark.parametrize("values", [np.full((5, 5), np.nan), np.full((1, 1), 7.0)])
def test_an_image_with_nothing_in_it_is_black(input, values):
    assert not shown(values, input).any()
