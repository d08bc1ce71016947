"""The pipeline's batches: what goes into one, and that no result shows it."""

import itertools
from threading import Event

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open

from detcli.config.model import InputConfig
from detcli.config.predict import PredictConfig
from detcli.config.yolov2 import YoloConfig
from detcli.inference import batching
from detcli.inference.load_pipeline import load_pipeline
from detcli.inference.pipeline import Pipeline
from detcli.media.images import read_image
from detcli.models.checkpoint.card import ModelCard
from tests.inference.blobs import WhiteBlobs

SIZES = [(64, 96), (96, 64), (32, 96)]


def pipeline_of(backend, **predict):
    model = YoloConfig(input=InputConfig(size=(96, 64)))
    return Pipeline(backend, ModelCard(model, ("blob",), PredictConfig(**predict)))


def photo(number, size=SIZES[0]):
    """Its one blob tells its number."""
    pixels = np.zeros((*size, 3), np.uint8)
    pixels[2:6, number % 60 : number % 60 + 4] = 255
    return pixels


def numbers_found(pipeline, sizes):
    results = pipeline.detect_many(range(len(sizes)), lambda i: photo(i, sizes[i]))
    return [(item, int(result.found.boxes[0, 0])) for item, result in results]


@given(st.lists(st.sampled_from(SIZES), max_size=40), st.integers(1, 9))
def test_a_batch_has_one_canvas_and_results_keep_their_order(sizes, batch_size):
    backend = WhiteBlobs(batch_size)
    assert numbers_found(pipeline_of(backend), sizes) == [(i, i) for i in range(len(sizes))]
    assert all(len(set(canvases)) == 1 for canvases in backend.batches)
    assert len(backend.batches) == sum(-(-sizes.count(size) // batch_size) for size in SIZES)


def test_tiles_of_several_images_share_batches():
    backend = WhiteBlobs(batch_size=4)
    found = numbers_found(pipeline_of(backend, tile=96), [(96, 240)] * 4)  # Each has three tiles.
    assert (found, list(map(len, backend.batches))) == ([(i, i) for i in range(4)], [4, 4, 4])


def test_the_batch_is_halved_until_it_fits_and_stays_so():
    backend = WhiteBlobs(batch_size=8, fits=3)
    assert numbers_found(pipeline_of(backend), SIZES[:1] * 12) == [(i, i) for i in range(12)]
    assert list(map(len, backend.batches)) == [8, 4, *[2] * 6]


def test_an_image_that_does_not_fit_alone_fails_alone():
    results = pipeline_of(WhiteBlobs(fits=0)).detect_many(range(4), photo)
    assert [type(result) for _, result in results] == [MemoryError] * 4


@pytest.mark.parametrize(("limit", "value"), [("ITEMS", 10), ("BYTES", 10 * 64 * 96 * 3)])
def test_a_lone_portrait_does_not_hold_up_an_endless_stream(monkeypatch, limit, value):
    monkeypatch.setattr(batching, f"MOST_WAITING_{limit}", value)
    numbers = itertools.count()
    results = pipeline_of(WhiteBlobs()).detect_many(numbers, lambda i: photo(i, SIZES[i == 0]))
    assert next(results)[0] == 0
    assert next(numbers) < 40  # The stages read a few ahead of the ten that wait.


@pytest.mark.parametrize("run", ["yolo_run", "mask_run"])
@pytest.mark.parametrize("more", [{}, {"predict.class_agnostic": True, "predict.pre_nms_top_k": 9}])
def test_a_result_does_not_depend_on_its_neighbours(request, shapes, run, more):
    file = request.getfixturevalue(run) / "best.safetensors"
    settings = {"predict.score": 0.05, "predict.max_detections": 4, "predict.batch_size": 5} | more
    pipeline = load_pipeline(file, "cpu", settings)
    photos = [read_image(path) for path in sorted((shapes / "val").glob("*.png"))[:12]]
    photos = [pixels[: (128, 120, 60)[i % 3]] for i, pixels in enumerate(photos)]
    photos[3] = np.zeros_like(photos[3])
    count = 0
    for pixels, (together, *_) in pipeline.detect_many(photos, lambda pixels: pixels):
        alone = pipeline.detect(pixels).found
        count += len(alone)
        assert together.labels.tolist() == alone.labels.tolist()
        np.testing.assert_allclose(together.boxes, alone.boxes, atol=0.01)
        np.testing.assert_allclose(together.scores, alone.scores, atol=1e-4)
        if alone.masks is not None:
            assert (together.dense_masks() != alone.dense_masks()).sum() <= 2
    assert count > 12


def test_the_other_stages_go_on_while_the_network_runs():
    """The second batch waits until the third has been read and the first has been handed over."""
    backend, third_is_read, first_is_done = WhiteBlobs(batch_size=4), Event(), Event()
    detect, overlapped = backend.detect, []

    def slow(batch, options):
        if len(backend.batches) == 1:
            overlapped.append(third_is_read.wait(20) and first_is_done.wait(20))
        return detect(batch, options)

    def pixels_of(number):
        if number == 11:
            third_is_read.set()
        return photo(number)

    backend.detect = slow
    for number, _ in pipeline_of(backend).detect_many(range(16), pixels_of):
        if number == 2:  # The last stage holds one back.
            first_is_done.set()
    assert overlapped == [True]


def test_a_model_file_holds_no_setting_of_the_machine(yolo_run):
    with safe_open(yolo_run / "best.safetensors", "pt") as file:
        assert "batch_size" not in file.metadata()["predict"]
