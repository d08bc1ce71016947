"""A photo far larger than the training photos is counted right with default settings."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import detcli
from detcli.autoconfig.photo_sizes import measure_photo_sizes
from detcli.config.model import InputConfig
from detcli.config.photo_sizes import PhotoSizes
from detcli.config.predict import PredictConfig
from detcli.config.yolov2 import YoloConfig
from detcli.inference.auto_tiling import choose_tiling
from detcli.inference.frame_tiling import FrameTiling
from detcli.inference.pipeline import Pipeline
from detcli.inference.tiling import Tiling
from detcli.models.checkpoint.card import ModelCard
from detcli.results.frame import Frame
from detcli.structures.instances import Instances
from tests.datasets.files import Read, lay_out, voc
from tests.inference.blobs import WhiteBlobs

SIZES = PhotoSizes(usual=(96, 96), large=(96, 96), object_side=20, most_objects=4)


class KnowsOneSize(WhiteBlobs):
    """It is sure of squares of 16 pixels, and less so the more a side differs from that."""

    def blobs(self, pixels):
        found = super().blobs(pixels)
        misfit = np.abs(np.log2((found.boxes[:, 2:] - found.boxes[:, :2]) / 16)).sum(1)
        return replace(found, scores=np.float32(0.95 * 0.5**misfit), masks=None)


def pipeline(**settings):
    model = YoloConfig(input=InputConfig(size=96))
    card = ModelCard(model, ("blob",), PredictConfig(score=0.6, **settings), photo_sizes=SIZES)
    return Pipeline(KnowsOneSize(), card)


def field(photos, zoom=1):
    """As many training photos along each side, with four squares in each."""
    cell = np.pad(np.full((16, 16, 3), 255, np.uint8), ((16, 16), (16, 16), (0, 0)))
    return np.tile(cell, (2 * photos, 2 * photos, 1)).repeat(zoom, 0).repeat(zoom, 1)


@pytest.mark.parametrize(
    ("photos", "zoom", "side"), [(2, 1, 96), (8, 1, 96), (1, 4, None), (4, 2, 192), (2, 4, 384)]
)
def test_a_wider_field_and_a_finer_camera_are_told_apart(photos, zoom, side):
    found, _, tiling = pipeline().detect(field(photos, zoom))
    assert (len(found), tiling and tiling.side) == (4 * photos**2, side)


def test_one_small_object_in_a_large_empty_field_is_found():
    pixels = np.zeros((1500, 1500, 3), np.uint8)
    pixels[700:716, 1200:1216] = 255
    assert pipeline().detect(pixels).found.boxes.tolist() == [[1200, 700, 1216, 716]]


def test_an_ordinary_photo_goes_through_the_network_once():
    ordinary = pipeline()
    ordinary.detect(cv2.resize(field(1), (140, 140)))
    assert ordinary.backend.batches == [[(96, 96)]]


@pytest.mark.parametrize(("tile", "side"), [(None, None), (200, 200)])
def test_the_users_tile_overrides_the_choice(tile, side):
    tiling = pipeline(tile=tile).detect(field(8)).tiling
    assert (tiling and tiling.side) == side


def test_a_video_keeps_the_choice_of_its_first_frame_with_objects():
    tiling_of = FrameTiling(pipeline())
    black, wide, fine = 0 * field(4), field(4), field(1, zoom=4)
    frames = [("a", 0, black), ("a", 1, wide), ("a", 2, fine), ("b", 0, fine), ("b", 1, wide)]
    frames += [("c", None, wide), ("c", None, fine)]
    chosen = [tiling_of(Frame(name, Path(), pixels, number)) for name, number, pixels in frames]
    assert [tiling and tiling.side for tiling in chosen] == [None, 96, 96, None, None, 96, None]


def test_the_usual_size_is_that_of_the_photos_that_hold_the_objects(tmp_path):
    lay_out(tmp_path, {"a.jpg": None, "a.xml": voc(), "b.xml": voc("b.jpg", [], (400, 300))})
    Image.new("RGB", (400, 300)).save(tmp_path / "b.jpg")
    sizes = measure_photo_sizes(Read(tmp_path).splits["all"])
    assert sizes == PhotoSizes(usual=(40, 80), large=(300, 400), object_side=30, most_objects=2)


def test_a_trained_model_counts_a_mosaic_and_an_enlargement(cli, shapes, yolo_run):
    photos, detector = Read(shapes).splits["train"], detcli.load(yolo_run)
    rows = [np.hstack([photos.pixels(8 * row + i) for i in range(8)]) for row in range(8)]
    Path("photos").mkdir()
    Image.fromarray(np.vstack(rows)).save("photos/mosaic.png")
    for image in range(6):
        large = Image.fromarray(photos.pixels(image)).resize((512, 512), Image.Resampling.BICUBIC)
        large.save(f"photos/{image}.png")

    said = cli("predict", "photos/mosaic.png", "photos", "--model", yolo_run, "--out", "p").err
    assert "in tiles of 128 pixels" in said
    assert "whole, with no tiles" in said
    with Path("p/images.csv").open(encoding="utf-8-sig") as file:
        mosaic, *enlarged = csv.DictReader(file)
    assert int(mosaic["objects"]) == pytest.approx(photos.object_counts()[:64].sum(), rel=0.05)
    assert [row["tile"] for row in (mosaic, *enlarged)] == ["128"] + [""] * 6
    originals = [len(detector.predict(photos.pixels(image))) for image in range(6)]
    assert [int(row["objects"]) for row in enlarged] == originals
    assert len(detector.predict("photos/mosaic.png")) == int(mosaic["objects"])
    assert json.loads(Path("p/predictions.jsonl").read_text().splitlines()[0])["width"] == 1024


def test_a_sparse_field_is_searched_as_widely_at_the_finer_scale():
    size, coarse, fine = (8000, 8000), Tiling(200, 50), Tiling(100, 25)
    centres = np.random.default_rng(0).uniform(0, 8000, (60, 2))

    def detect(tiles):
        found = []
        for window in [np.array(tile.window) for tile in tiles] or [np.zeros(4)]:
            own = centres[((centres > window[:2]) & (centres < window[2:])).all(1)] - window[:2]
            scores = np.full(len(own), 0.9 if window[2] - window[0] == fine.side else 0.7)
            found.append(Instances(np.hstack([own - 2, own + 2]), np.zeros(len(own), int), scores))
        return found

    assert choose_tiling(size, [coarse, fine], detect).tiling == fine
