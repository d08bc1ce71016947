import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detcli.evaluation.coco_metrics import METRIC_NAMES


def assert_agrees_with_pycocotools(cli, truth, results, kind):
    coco = COCO(truth)
    oracle = COCOeval(coco, coco.loadRes(str(results)), kind)
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    metrics = cli("eval", "--predictions", results, "--data", truth, "--json").json[kind]
    wanted = [None if value < 0 else value for value in oracle.stats]
    assert [metrics[name] for name in METRIC_NAMES] == pytest.approx(wanted, abs=1e-6)
    first_class = metrics["per_class"][coco.cats[min(coco.cats)]["name"]]
    assert first_class["AP"] == pytest.approx(oracle.eval["precision"][:, :, 0, 0, 2].mean())


@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_the_coco_samples_give_pycocotools_figures(cli, shared_data, kind):
    folder = shared_data / "coco-eval"
    results = folder / f"instances_val2014_fake{kind}100_results.json"
    assert_agrees_with_pycocotools(cli, folder / "instances_val2014_100.json", results, kind)


@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_noisy_results_with_tied_scores_and_crowds_give_pycocotools_figures(
    cli, shapes, tmp_path, kind
):
    document = json.loads((shapes / "train/annotations.json").read_text())
    random, results = np.random.default_rng(0), []
    document["images"].reverse()
    for entry in document["annotations"] * 2:
        entry["iscrowd"] = int(entry["id"] % 17 == 0)
        ring = np.add(entry["segmentation"], random.normal(0, 2, np.shape(entry["segmentation"])))
        (mask,) = coco_mask.frPyObjects(ring.tolist(), 128, 128)
        shape = {
            "bbox": {"bbox": coco_mask.toBbox(mask).tolist()},
            "segm": {"segmentation": {**mask, "counts": mask["counts"].decode()}},
        }
        label = entry["category_id"] if random.random() < 0.8 else 1
        score = round(random.random(), 1)
        results.append(
            {"image_id": entry["image_id"], "category_id": label, "score": score, **shape[kind]}
        )
    (tmp_path / "truth.json").write_text(json.dumps(document))
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert_agrees_with_pycocotools(cli, tmp_path / "truth.json", tmp_path / "results.json", kind)


def test_no_results_score_zero(cli, shapes, tmp_path):
    (tmp_path / "none.json").write_text("[]")
    metrics = cli("eval", "--predictions", "none.json", "--data", shapes, "--json").json
    assert (metrics["bbox"]["AP"], metrics["bbox"]["APl"], metrics["segm"]["AP"]) == (0, None, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 999}, "image 999"),
        ({"category_id": 9}, "category 9"),
        ({"bbox": [1, 2]}, "malformed"),
        ({"score": float("nan")}, "finite"),
        ({"segmentation": {"size": [128, 128], "counts": [5, 5]}}, "do not add up"),
    ],
)
def test_results_that_do_not_fit_the_dataset_are_refused(cli, shapes, tmp_path, change, message):
    result = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}
    (tmp_path / "r.json").write_text(json.dumps([result | change]))
    error = cli("eval", "--predictions", "r.json", "--data", shapes, code=2).err
    assert "r.json" in error
    assert message in error
