import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import detcli
from detcli.config.model import InputConfig
from detcli.config.predict import PredictConfig
from detcli.config.yolov2 import YoloConfig
from detcli.inference.pipeline import Pipeline
from detcli.models.checkpoint.card import ModelCard
from tests.datasets.files import Read, write, write_shapes
from tests.inference.blobs import WhiteBlobs


@given(st.integers(0, 9999), st.integers(20, 300), st.integers(20, 300), st.integers(8, 40))
def test_an_object_no_larger_than_the_overlap_comes_out_once_and_whole(
    seed, height, width, overlap
):
    random, pixels, wanted = np.random.default_rng(seed), np.zeros((height, width, 3), np.uint8), []
    for _ in range(60):
        w, h = np.minimum(random.integers(2, overlap + 1, 2), (width, height)).tolist()
        x, y = random.integers(0, (width - w + 1, height - h + 1)).tolist()
        if not pixels[max(y - 1, 0) : y + h + 1, max(x - 1, 0) : x + w + 1].any():
            pixels[y : y + h, x : x + w] = 255
            wanted.append([x, y, x + w, y + h])
    card = ModelCard(
        YoloConfig(input=InputConfig(size=96)),
        ("blob",),
        PredictConfig(tile=96, tile_overlap=overlap),
    )
    found = Pipeline(WhiteBlobs(), card).detect(pixels).found
    assert sorted(found.boxes.tolist()) == sorted(wanted)
    assert np.array_equal(found.dense_masks().sum(0), pixels[..., 0] // 255)


def test_a_model_trained_on_crops_tiles_by_default(tmp_path):
    write_shapes(tmp_path / "small", 64)
    write_mosaics(tmp_path / "small", tmp_path / "large")
    run = detcli.train(
        "smoke-yolov2",
        tmp_path / "large",
        tmp_path / "run",
        {"model.input.crop": 128, "predict.tile_overlap": 56, "train.steps": 120},
    )
    tiled, whole = (detcli.evaluate(run, settings=s) for s in ({}, {"predict.tile": None}))
    assert tiled["bbox"]["AP50"] > 0.7
    assert whole["bbox"]["AP50"] == pytest.approx(0, abs=0.2)


def write_mosaics(source, target):
    """Four by four images to one, as YOLO boxes."""
    for split, dataset in Read(source).splits.items():
        for first in range(0, len(dataset), 16):
            pixels, rows = np.zeros((512, 512, 3), np.uint8), ""
            for image in range(first, first + 16):
                y, x = np.multiply(divmod(image - first, 4), 128)
                pixels[y : y + 128, x : x + 128] = dataset.pixels(image)
                objects = dataset.instances(image)
                for label, (near, far) in zip(
                    objects.labels,
                    (objects.boxes.reshape(-1, 2, 2) + np.array([x, y])) / 512,
                    strict=True,
                ):
                    rows += "{} {} {} {} {}\n".format(label, *(near + far) / 2, *far - near)
            cv2.imwrite(write(target / split / f"{first}.txt", rows).with_suffix(".png"), pixels)
