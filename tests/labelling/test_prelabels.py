"""Pre-labels that can be edited, and the order in which to correct them."""

import csv
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detcli.labelling.review import Review
from detcli.results.sinks.writers import Frame
from detcli.structures import rle
from detcli.structures.instances import Instances
from detcli.structures.mask_to_polygons import mask_to_polygons
from detcli.structures.masks import Bitmap, Polygons
from tests.datasets.files import Read, output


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


@pytest.mark.parametrize("format", ["labelme", "yolo", "coco"])
def test_predict_writes_polygons_or_else_a_hint(cli, mask_run, few_shapes, format):
    words = ("predict", few_shapes / "train", "--model", mask_run, "--no-draw", "--dataset", format)
    assert "--polygons" in cli(*words, "--out", "exact").err
    assert "--polygons" not in cli(*words, "--out", "simple", "--polygons").err
    exact, simple = (Read(Path(name, "dataset")).only for name in ("exact", "simple"))
    assert len(exact.objects.labels) == len(simple.objects.labels) > 10
    assert all(0 < sum(map(len, rings)) < 30 for rings in simple.objects.polygons)
    assert simple.objects.areas.sum() == pytest.approx(exact.objects.areas.sum(), rel=0.07)


def test_photos_with_no_detections_get_a_warning(cli, yolo_run, few_shapes):
    words = ("predict", few_shapes / "train", "--model", yolo_run, "--dataset", "voc")
    assert "10 images have no detections" in cli(*words, "--score", 1).err


def test_photos_with_nothing_found_stay_doubtful_where_they_are_many(tmp_path):
    review, random = Review(output(tmp_path), [0.3]), np.random.default_rng(0)
    for name, count in [("found", 1), ("missed", 0), ("missed", 0), ("missed", 0)]:
        found = Instances(
            np.array([[0, 0, 4, 4]])[:count], np.zeros(count, int), np.full(count, 0.4)
        )
        review.add(Frame(name, Path(name), random.integers(0, 255, (16, 16, 3), np.uint8)), found)
    review.close()
    rows = csv.DictReader((tmp_path / "review.csv").read_text("utf-8-sig").splitlines())
    # The one detection has a seventh of the margin that it could have, and (6/7)^2 is 0.735.
    assert [float(row["doubt"]) for row in rows] == [1, 1, 1, 0.735]


def test_the_most_doubtful_come_first_and_near_duplicates_last(tmp_path):
    def picture(seed):
        return np.random.default_rng(seed).integers(0, 200, (8, 8, 3), np.uint8).repeat(9, 0)

    review = Review(output(tmp_path), [0.3])
    for name, pixels, scores in [
        ("sure", picture(0), [0.99, 0.98]),
        ("unsure, but lighter", picture(1) + 20, [0.45, 0.4]),
        ("=unsure", picture(1), [0.4, 0.35]),
        ("half", picture(2), [0.99, 0.4]),
        ("nothing found", picture(3), []),
    ]:
        boxes = np.array([[0, 0, 4, 4], [4, 4, 8, 8]])[: len(scores)]
        found = Instances(boxes, np.zeros(len(scores), int), np.array(scores))
        review.add(Frame(name, Path(name), pixels), found)
    review.close()
    rows = csv.DictReader((tmp_path / "review.csv").read_text("utf-8-sig").splitlines())
    wanted = ["nothing found", "'=unsure", "half", "sure", "unsure, but lighter"]
    assert [row["image"] for row in rows] == wanted
