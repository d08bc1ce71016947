"""The bootstrap against a slow one through pycocotools."""

import contextlib
import functools
import io

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detcli.evaluation.bootstrap import bootstrap, draw_resamples
from detcli.evaluation.evaluate import evaluate_predictions
from tests.datasets.files import ring, write

IMAGES = 12


@functools.cache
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
    result = evaluate_predictions(files[1], None, {"data.path": files[0]}, "ignore")
    for evaluator in result.evaluators:
        metrics = np.column_stack(list(bootstrap(evaluator).values()))
        for times, own in zip(draw_resamples(IMAGES, 50).T.astype(int), metrics[:12], strict=False):
            wanted = in_pycocotools(np.repeat(np.arange(IMAGES), times), evaluator.iou_type)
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
