import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy.ndimage import binary_dilation

from detcli.errors import UsageError
from detcli.media.pixel_size import PixelSize
from detcli.results.drawing import class_colour
from detcli.results.measurements import covered_area, measure
from detcli.results.sinks.crops import CropOptions, crop
from detcli.structures.instances import Instances, object_array
from detcli.structures.masks import Bitmap
from tests.cli.test_commands import lines_of
from tests.inference.test_predict_job import rows_of
from tests.outputs.test_overwrite_guard import MODEL, V1

Y, X = np.mgrid[:300, :300] + 0.5 - np.array([150.2, 149.7])[:, None, None]
PIXELS = np.random.default_rng(0).integers(1, 256, (30, 40, 3), np.uint8)


def lengths_of(pixels):
    masks = object_array([Bitmap(pixels).to_rle(*pixels.shape)])
    return measure(Instances(np.zeros((1, 4)), np.zeros(1), masks=masks)).lengths[0].tolist()


@pytest.mark.parametrize("radius", [8, 15, 40, 120])
def test_a_disc_has_its_circumference_and_diameter(radius):
    perimeter, *sides = lengths_of(np.hypot(X, Y) <= radius)
    assert perimeter == pytest.approx(2 * math.pi * radius, rel=0.03)
    assert sides == pytest.approx([2 * radius] * 2, abs=0.7)


@pytest.mark.parametrize("degrees", [0, 3, 10, 22.5, 30, 45, 60, 90, 137])
@pytest.mark.parametrize("sides", [(40, 16), (200, 60)])
def test_a_rectangle_has_its_own_sides_at_any_angle(degrees, sides):
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    inside = (abs(X * cos + Y * sin) <= sides[0] / 2) & (abs(Y * cos - X * sin) <= sides[1] / 2)
    perimeter, *found = lengths_of(inside)
    assert perimeter == pytest.approx(2 * sum(sides), rel=0.03)
    assert found == pytest.approx(sides, abs=0.7)


@given(st.lists(arrays(bool, st.tuples(st.integers(1, 9), st.integers(1, 9))), max_size=4))
def test_areas_and_centroids_are_those_of_the_pixels(images):
    masks = object_array([Bitmap(pixels).to_rle(*pixels.shape) for pixels in images])
    boxes = np.tile([0, 0, 2, 6], (len(images), 1))
    areas, centroids, _ = measure(Instances(boxes, np.zeros(len(images)), masks=masks))
    assert areas.tolist() == [pixels.sum() for pixels in images]
    for pixels, centroid in zip(images, centroids, strict=True):
        wanted = np.argwhere(pixels).mean(0)[::-1] + 0.5 if pixels.any() else [1, 3]
        np.testing.assert_allclose(centroid, wanted)


@given(arrays(bool, st.tuples(st.integers(0, 4), st.integers(1, 6), st.integers(1, 6))))
def test_masks_cover_the_area_of_their_union(images):
    masks = object_array([Bitmap(pixels).to_rle(*pixels.shape) for pixels in images])
    found = Instances(np.zeros((len(images), 4)), np.zeros(len(images)), masks=masks)
    assert covered_area(found) == images.any(0).sum()


@pytest.mark.parametrize("count", [1, 5, 600])
def test_boxes_cover_the_area_of_their_union(count):
    random, canvas = np.random.default_rng(count), np.zeros((150, 950), bool)
    corners = random.integers(0, [900, 100], (count, 2))
    boxes = np.hstack([corners, corners + random.integers(0, 40, (count, 2))])
    for x1, y1, x2, y2 in boxes:
        canvas[y1:y2, x1:x2] = True
    assert covered_area(Instances(boxes / 2, np.zeros(count))) == canvas.sum() / 4


def test_a_classs_area_in_an_image_is_the_area_that_it_covers(cli):
    photo = V1 / "run/data/val/val-0001.png"
    cli("predict", photo, "--model", MODEL, "--score", 0.001, "--no-draw", "--out", "p")
    (image,), objects = rows_of("p/images.csv"), rows_of("p/objects.csv")
    circles, canvas = [row for row in objects if row["class"] == "circle"], np.zeros((2000, 2000))
    for row in circles:
        x1, y1, x2, y2 = (round(10 * float(row[side])) for side in ("x1", "y1", "x2", "y2"))
        canvas[y1:y2, x1:x2] = 0.01
    assert float(image["area circle"]) == pytest.approx(canvas.sum(), rel=0.01)
    assert sum(float(row["area"]) for row in circles) > 1.1 * canvas.sum()


def test_tiny_and_empty_masks_and_boxes_are_measured():
    assert lengths_of(np.ones((1, 1), bool))[1:] == [1, 1]
    assert lengths_of(np.ones((1, 9), bool))[1:] == [9, 1]
    assert lengths_of(np.zeros((3, 3), bool)) == [0, 0, 0]
    box = Instances(np.array([[10, 10, 13, 18]]), np.zeros(1))
    assert measure(box).lengths.tolist() == [[22, 8, 3]]


def test_a_pixel_size_is_a_length_with_its_unit():
    for text in ("0.5um", ".5 \N{MICRO SIGN}m", "5e-1\N{GREEK SMALL LETTER MU}m"):
        assert PixelSize.parse(text) == PixelSize(0.5, "um")
    for text in ("0.5", "0um", "-1mm", "0,5mm", "2 furlongs", "nanum"):
        with pytest.raises(UsageError, match=r"such as 0\.5um"):
            PixelSize.parse(text)


def test_the_spreadsheets_give_real_units_ids_and_the_crops(cli, mask_run, few_shapes):
    crops = ("--crops", "native", "--crop-mask", "--crop-margin", 0.5)
    cli("predict", few_shapes, "--model", mask_run, "--pixel-size", "0.5um", *crops, "--out", "p")
    rows = rows_of("p/objects.csv")
    assert [int(row["id"]) for row in rows] == list(range(1, len(rows) + 1)) != []
    for row in rows:
        assert float(row["area_um2"]) == float(row["area"]) / 4
        for name in ("perimeter", "length", "width"):
            assert float(row[f"{name}_um"]) == pytest.approx(float(row[name]) / 2, abs=0.01)
        alpha = np.asarray(Image.open(Path("p", row["crop"])))[..., 3]
        assert (alpha == 255).sum() == float(row["area"])
    for row in rows_of("p/images.csv"):
        assert float(row["area_um2 circle"]) == float(row["area circle"]) / 4


def test_options_that_cannot_work_are_refused(cli, yolo_run, few_shapes):
    predict = ("predict", few_shapes, "--model", yolo_run)
    assert "--refine" in cli(*predict, "--crops", 8, "--crop-mask", code=2).err
    assert "--crops 128" in cli(*predict, "--crop-aspect", code=2).err
    assert "2048" in cli(*predict, "--crops", 0, code=2).err


def test_a_crop_of_a_boxs_own_size_is_its_pixels_and_a_smaller_one_their_means():
    box, window = np.float32([32, 0, 40, 8]), PIXELS[:8, 32:]
    assert np.array_equal(crop(PIXELS, box, CropOptions(8)), window)
    means = window.reshape(4, 2, 4, 2, 3).mean((1, 3))
    assert np.abs(np.asarray(crop(PIXELS, box, CropOptions(4))) - means).max() <= 0.51


def test_a_crop_keeps_its_aspect_or_its_pixels_with_a_margin_inside_the_image():
    box = np.float32([10, 2, 14, 22])
    assert crop(PIXELS, box, CropOptions(50, keeps_aspect=True)).size == (10, 50)
    assert np.array_equal(crop(PIXELS, box, CropOptions(None)), PIXELS[2:22, 10:14])
    assert np.array_equal(crop(PIXELS, box, CropOptions(None, margin=0.25)), PIXELS[:27, 9:15])


def test_outside_its_mask_a_crop_is_transparent_and_black():
    mask = Bitmap(np.tri(4, dtype=bool), left=10, top=2)
    cut = np.asarray(crop(PIXELS, np.float32([10, 2, 14, 6]), CropOptions(None), mask))
    opaque = np.dstack([PIXELS[2:6, 10:14], np.full((4, 4), 255)])
    assert np.array_equal(cut, opaque * mask.pixels[..., None])


def test_objects_can_have_their_own_colours_and_no_captions(cli, yolo_run, shapes):
    Image.open(shapes / "val/val-0002.png").resize((1400, 1400)).save("a.png")
    predict = ("predict", "a.png", "--model", yolo_run, "--score", 0.1)
    cli(*predict, "--colour-by", "object", "--no-captions", "--out", "p")
    picture, photo = (np.asarray(Image.open(f)).astype(int) for f in ("p/images/a.jpg", "a.png"))
    is_drawn = np.zeros((1400, 1400), bool)
    for number, found in enumerate(lines_of("p")[0]["detections"], start=1):
        x1, y1, x2, y2 = np.round(found["box"]).astype(int)
        assert np.median(picture[y1:y2, x1], 0) == pytest.approx(class_colour(number), abs=40)
        for rows, columns in [(y, slice(x1, x2)) for y in (y1, y2)] + [
            (slice(y1, y2), x) for x in (x1, x2)
        ]:
            is_drawn[np.minimum(np.r_[rows], 1399)[:, None], np.minimum(np.r_[columns], 1399)] = (
                True
            )
    assert not (abs(picture - photo).max(2) > 90)[~binary_dilation(is_drawn, iterations=12)].any()
