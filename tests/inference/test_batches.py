"""The pipeline's batches: what goes into one, and that no result shows it."""

import itertools
from threading import Event

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from torch.utils._pytree import tree_map

import detcli
from detcli.config.model import InputConfig
from detcli.config.predict import PredictConfig
from detcli.config.yolov2 import YoloConfig
from detcli.inference import batching
from detcli.inference.backends.pytorch import TorchBackend
from detcli.inference.job import run_job
from detcli.inference.load_pipeline import load_pipeline
from detcli.inference.pipeline import Pipeline
from detcli.media.images import read_image
from detcli.models.checkpoint.card import ModelCard
from detcli.models.checkpoint.model_file import read_model, restore_model
from detcli.results.sinks.writers import Frame, Sink
from detcli.transforms.preprocess import preprocess
from tests.inference.blobs import WhiteBlobs
from tests.models.inputs import input_spec, shown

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


def test_a_job_needs_no_files_and_no_end():
    stop, seen = Event(), []

    class Stopping(Sink):
        def add(self, frame, found):
            seen.append(int(found.boxes[0, 0]))
            if len(seen) == 5:
                stop.set()

    frames = (Frame("a camera", "camera", photo(i), number=i) for i in itertools.count())
    summary = run_job(pipeline_of(WhiteBlobs()), frames, [Stopping()], stop)
    assert 5 <= summary.frames <= 7
    assert seen == list(range(summary.frames))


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
    for pixels, (together, _) in pipeline.detect_many(photos, lambda pixels: pixels):
        alone = pipeline.detect(pixels).found
        count += len(alone)
        assert together.labels.tolist() == alone.labels.tolist()
        np.testing.assert_allclose(together.boxes, alone.boxes, atol=0.01)
        np.testing.assert_allclose(together.scores, alone.scores, atol=1e-4)
        if alone.masks is not None:
            assert (together.dense_masks() != alone.dense_masks()).sum() <= 2
    assert count > 12


@pytest.mark.parametrize("rule", ["fit", "letterbox", "stretch", "torchvision"])
def test_the_device_pads_as_numpy_does(yolo_run, rule):
    tensors, card = read_model(yolo_run / "best.safetensors")
    card = ModelCard(
        card.model.replace(input=InputConfig(size=128, resize=rule)), card.classes, card.predict
    )
    model, seen = restore_model(tensors, card, yolo_run), []
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    pixels = np.random.default_rng(0).integers(0, 256, (70, 200, 3), np.uint8)
    input = input_spec(size=128, resize=rule)
    TorchBackend(model, card, torch.device("cpu")).detect([preprocess(pixels, input)], card.predict)
    np.testing.assert_allclose(seen[0][0].permute(1, 2, 0), shown(pixels, input)[0], atol=1e-7)


@pytest.mark.parametrize("run", ["yolo_run", "mask_run"])
@pytest.mark.parametrize(("precision", "pixels"), [("float16", 0.1), ("bfloat16", 0.6)])
def test_half_precision_keeps_float32_coordinates(request, few_shapes, run, precision, pixels):
    folder, photo = request.getfixturevalue(run), few_shapes / "train/train-0001.png"
    settings = {"model.vote_iou": 0.6} if run == "yolo_run" else {}
    whole = detcli.load(folder, settings=settings).predict(photo)
    half = detcli.load(folder, settings=settings | {"predict.precision": precision}).predict(photo)
    assert len(whole) and not np.array_equal(half.scores, whole.scores)
    assert half.boxes.dtype == half.scores.dtype == np.float32
    np.testing.assert_allclose(half.boxes, whole.boxes, atol=pixels)


@pytest.mark.parametrize(
    ("run", "layer"), [("yolo_run", "backbone"), ("mask_run", "mask_branch.head")]
)
def test_a_model_that_overflows_in_float16_goes_on_in_float32(
    request, few_shapes, caplog, run, layer
):
    file = request.getfixturevalue(run) / "best.safetensors"

    def overflow(_layer, _inputs, outputs):
        if torch.is_autocast_enabled("cpu"):
            return tree_map(lambda values: (values.float() * 1e6).half(), outputs)
        return outputs

    def detections(precision):
        tensors, card = read_model(file)
        card = ModelCard(card.model, card.classes, card.predict.replace(precision=precision))
        model = restore_model(tensors, card, file)
        model.get_submodule(layer).register_forward_hook(overflow)
        backend = TorchBackend(model, card, torch.device("cpu"))
        photo = read_image(few_shapes / "train/train-0001.png")
        return Pipeline(backend, card).detect(photo).found.boxes.tolist()

    assert detections("float16") == detections("float32") != []
    assert "overflows in float16" in caplog.text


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
