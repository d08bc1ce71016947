"""The order in which to correct pre-labels."""

import csv
from pathlib import Path

import numpy as np

from detcli.results.frame import Frame
from detcli.results.sinks.review import ReviewSink
from detcli.structures.instances import Instances
from tests.datasets.files import output


def test_photos_with_nothing_found_stay_doubtful_where_they_are_many(tmp_path):
    review, random = ReviewSink(output(tmp_path), [0.3]), np.random.default_rng(0)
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

    review = ReviewSink(output(tmp_path), [0.3])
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


def test_unfamiliar_images_come_first_however_sure_or_alike(tmp_path):
    review, random = ReviewSink(output(tmp_path), [0.3]), np.random.default_rng(0)
    usual, other, odd = random.integers(0, 255, (3, 16, 16, 3), np.uint8)
    for name, pixels, score, unfamiliar in [
        ("unsure", usual, 0.31, False),
        ("not known", other, 0.5, None),
        ("odd", odd, 0.98, True),
        ("odd again", odd, 0.99, True),
    ]:
        found = Instances(
            np.ones((1, 4)), np.zeros(1, int), np.full(1, score), unfamiliar=unfamiliar
        )
        review.add(Frame(name, Path(name), pixels), found)
    review.close()
    _, *rows = csv.reader((tmp_path / "review.csv").read_text("utf-8-sig").splitlines())
    wanted = [("odd", "true"), ("odd again", "true"), ("unsure", "false"), ("not known", "")]
    assert [(row[0], row[-1]) for row in rows] == wanted
