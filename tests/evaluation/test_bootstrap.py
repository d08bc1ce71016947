"""The bootstrap against a slow one through pycocotools, and comparing models by it."""

import contextlib
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detcli.evaluation.bootstrap import draws, resampled
from detcli.evaluation.evaluate import match_file
from tests.datasets.files import ring, write

IMAGES = 12


def scene():
    """With crowds, images that have no objects, a rare class, and detections from near to far."""
    random, objects, detections = np.random.default_rng(0), [], []
    for number in range(50):
        shared = {"image_id": int(random.integers(IMAGES - 2)), "category_id": 1 + number % 2}
        shared["category_id"] += 2 * (number == 0)
        for error in (0, 2, 8):
            x, y = np.array([30 + number, 40]) + random.normal(0, error, 2).round()
            entry = shared | {
                "bbox": [x, y, 30, 20],
                "segmentation": [ring([x, y, x + 30, y + 20])],
            }
            if error:
                detections.append(entry | {"score": random.random()})
            else:
                objects.append(entry | {"area": 600, "iscrowd": int(number % 9 == 8)})
    return objects, detections


def document(images, objects):
    return {
        "info": {},
        "images": [{"id": i, "file_name": f"{i}.jpg", "width": 150, "height": 99} for i in images],
        "categories": [{"id": i, "name": str(i)} for i in (1, 2, 3)],
        "annotations": [entry | {"id": i} for i, entry in enumerate(objects, 1)],
    }


def in_pycocotools(chosen, kind):
    """AP and AP50 of a dataset that has a copy of each chosen image."""
    objects, detections = (
        [e | {"image_id": i} for i, old in enumerate(chosen) for e in own if e["image_id"] == old]
        for own in scene()
    )
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = document(range(len(chosen)), objects)
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(detections), kind)
        evaluation.params.areaRng = evaluation.params.areaRng[:1]
        evaluation.params.maxDets = [100]
        evaluation.evaluate(), evaluation.accumulate()
    precision = evaluation.eval["precision"]
    return precision[precision >= 0].mean(), precision[0][precision[0] >= 0].mean()


@pytest.fixture
def files(tmp_path):
    objects, detections = scene()
    truth = write(tmp_path / "truth.json", document(range(IMAGES), objects))
    return truth, write(tmp_path / "results.json", detections)


def test_each_resample_scores_as_in_pycocotools(files):
    for evaluation in match_file(files[1], None, {"data.path": files[0]}, "ignore").evaluations:
        figures = np.column_stack(resampled(evaluation))
        for times, own in zip(draws(IMAGES, 50).T.astype(int), figures[:12], strict=False):
            wanted = in_pycocotools(np.repeat(np.arange(IMAGES), times), evaluation.kind)
            # COCO's recall levels are rounded floats, so a recall of just 0.7 may miss its own.
            np.testing.assert_allclose(own, wanted, atol=2e-3)


def test_the_intervals_agree_with_an_independent_bootstrap(cli, files):
    words = ("eval", "--data", files[0], "--predictions", files[1])
    random = np.random.default_rng(1)
    slow = [in_pycocotools(random.integers(IMAGES, size=IMAGES), "bbox") for _ in range(150)]
    own = cli(*words, "--json").json["intervals"]["bbox"]
    np.testing.assert_allclose(list(own.values()), np.percentile(slow, [2.5, 97.5], 0).T, atol=0.05)
    printed = cli(*words)
    assert "AP {:.3f} to {:.3f}".format(*own["AP"]) in printed.out
    assert "Too few" in printed.err and "45 objects in 12 images" in printed.err


def test_eval_warns_of_the_images_that_a_model_or_its_parent_learnt_from(
    cli, yolo_run, shapes, few_shapes
):
    cli("train", "--init", yolo_run, "--data", few_shapes, "--out", "run", "--set", "train.steps=1")
    words = ("eval", "--model", shutil.copy("run/best.safetensors", "alone"), "--data", shapes)
    assert "was trained on 96 of these 96 images" in cli(*words, "--split", "train").err
    assert "was trained on" not in cli(*words).err


def test_compare_on_the_same_images_tells_a_lead_from_noise(cli, yolo_run, shapes, few_shapes):
    start = ("train", "--config", "smoke-yolov2", "--set", "train.steps=1")
    cli(*start, "--data", few_shapes, "--out", "poor")
    twin = shutil.copytree(yolo_run, "twin")
    assert "different images" in cli("compare", "poor", twin).err
    assert "different images" not in cli("compare", yolo_run, twin).err

    lines = cli("compare", "poor", twin, yolo_run, "--data", shapes).out.splitlines()
    verdicts = {tuple(line.split()[:3]): line for line in lines if " leads " in line}
    assert verdicts["twin", "leads", "poor"].endswith("beyond noise.")
    assert verdicts["twin", "leads", str(yolo_run)].endswith("0.000 to 0.000): within noise.")
    alone = cli("eval", "--model", twin, "--json").json["bbox"]["AP"]
    assert f"{alone:.3f}" in next(line for line in lines if line.startswith("bbox AP "))


def test_compare_leaves_out_what_any_model_was_trained_on(cli, yolo_run, shapes):
    cli("data", "merge", shapes / "train", shapes / "val", "--out", "all")
    model = yolo_run / "best.safetensors"
    assert "the 24 images that none" in cli("compare", model, model, "--data", "all").err


def test_a_run_with_no_time_to_validate_still_has_a_curve(cli, shapes):
    settings = ("--set", "train.minutes=0.05", "--set", "train.validations=10")
    cli("train", "--config", "smoke-yolov2", "--data", shapes, "--out", "run", *settings)
    rows = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    points = [row["step"] for row in rows if "subset" in row]
    assert len(points) >= 3 and points[-1] == rows[-1]["step"]
    assert sum("bbox" in row for row in rows) == 1
