import cv2
import numpy as np
import pytest

from detcli.media.perceptual_hash import are_same_photo
from detcli.media.synthetic_image import synthetic_image


def plate(seed, grain, scratch_row=None):
    grey = np.random.default_rng(seed).normal(128, grain, (96, 128, 1))
    if scratch_row:
        grey[scratch_row, 20:90] -= 50
    return grey.round().astype(np.uint8).repeat(3, 2)


def saved_again(pixels, quality):
    _, content = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return cv2.imdecode(content, cv2.IMREAD_COLOR)


@pytest.mark.parametrize("photo", [synthetic_image(96, 128), plate(0, 3, 40), plate(0, 0)])
def test_a_photo_that_is_saved_again_is_the_same(photo):
    assert are_same_photo(photo, saved_again(photo, 85))


def test_plates_differ_by_a_thin_scratch_or_by_their_grain():
    assert not are_same_photo(plate(0, 3), plate(0, 3, scratch_row=40))
    assert not are_same_photo(plate(0, 3), plate(1, 3))
