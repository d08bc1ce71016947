"""A trained model flags photos that are unlike its training photos."""

import csv
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import detcli
from detcli.models.checkpoint.model_file import read_card
from detcli.training.describe_photos import _sample, describe_photos_in
from tests.cli.test_commands import lines_of
from tests.datasets.files import Read

PROMISES = Path(__file__).parents[1] / "promises"
NOISE = np.random.default_rng(0).integers(0, 2, (128, 128, 3), np.uint8) * 255


@pytest.fixture
def photos(shapes):
    return [np.asarray(Image.open(file)) for file in sorted(shapes.glob("val/*.png"))]


def flags(detector, photos):
    return [found.unfamiliar for found in detector.predict_many(photos)]


@pytest.mark.parametrize("name", ["best", "last"])
def test_its_own_kind_passes_and_spoilt_photos_do_not(yolo_run, photos, name):
    detector = detcli.load(yolo_run / f"{name}.safetensors")
    assert np.mean(flags(detector, photos)) <= 0.1
    assert np.mean(flags(detector, [photo // 16 for photo in photos])) >= 0.9
    assert np.mean(flags(detector, [cv2.blur(photo, (41, 41)) for photo in photos])) >= 0.9
    assert detector.predict(NOISE).unfamiliar is True


def test_larger_photos_and_tiles_are_judged_alike(yolo_run, photos):
    mosaic = np.vstack([np.hstack(photos[:3]), np.hstack(photos[3:6])])
    enlarged = cv2.resize(photos[0], None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC)
    assert flags(detcli.load(yolo_run), [photos[0], enlarged]) == [False, False]
    tiled = detcli.load(yolo_run, settings={"predict.tile": 128})
    assert flags(tiled, [mosaic, mosaic // 16]) == [False, True]


def test_predict_shows_the_flag_everywhere(cli, yolo_run, photos):
    def column(file, name):
        return [row[name] for row in csv.DictReader(Path(file).read_text("utf-8-sig").splitlines())]

    Image.fromarray(photos[0]).save("a.png")
    Image.fromarray(0 * photos[0]).save("black.png")
    printed = cli("predict", "a.png", "black.png", "--model", yolo_run, "--out", "found").out
    assert "1 of the 2 images is unfamiliar, such as black.png" in printed
    assert [line["unfamiliar"] for line in lines_of("found")] == [False, True]
    assert column("found/images.csv", "unfamiliar") == ["false", "true"]
    assert column("found/review.csv", "unfamiliar") == ["true", "false"]
    assert "unfamiliar" not in cli("predict", "a.png", "--model", yolo_run, "--out", "fine").out


def test_resuming_describes_the_photos_to_each_set_of_weights(cli):
    def centre(name):
        return read_card(Path("run", f"{name}.safetensors")).familiarity.clouds[-1].centre

    shutil.copytree(PROMISES / "v1/run", "run")
    step = read_card(Path("run/last.safetensors")).step
    cli("train", "--resume", "run")
    assert detcli.load("run").predict(NOISE).unfamiliar is True
    before = centre("last")
    cli("train", "--resume", "run", "--set", f"train.steps={step + 2}")
    assert not np.array_equal(centre("last"), before)


def test_fine_tuning_on_crops_describes_its_own_photos(yolo_run, few_shapes, tmp_path):
    settings = {"train.init": str(yolo_run), "train.steps": 1, "model.input.crop": 48}
    run = detcli.train("smoke-yolov2", few_shapes, tmp_path / "run", settings)
    own = sorted(few_shapes.glob("train/*.png"))
    assert flags(detcli.load(run), [*own, NOISE]) == [False] * len(own) + [True]


def test_too_few_photos_give_no_description(few_shapes, tmp_path):
    file = Path(shutil.copy(PROMISES / "v1/yolov2.safetensors", tmp_path))
    four = Read(few_shapes).splits["train"].subset(np.arange(4))
    describe_photos_in([file], four, torch.device("cpu"))
    assert detcli.load(file).predict(NOISE).unfamiliar is None


def test_the_one_empty_photo_among_very_many_is_sampled():
    class Many:
        def __len__(self):
            return 100_000

        def object_counts(self):
            return (np.arange(100_000) != 777).astype(int)

    sample = _sample(Many(), 128)
    assert 777 in sample and len(set(sample)) == 128
