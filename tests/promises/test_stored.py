"""What users stored still opens, with the results that it had.

Each folder here holds what a release wrote, and in `results.json` what that release made of it:
`v1` is from 92008fe, and `v1-e2b2c50` from e2b2c50. They are never written again: a release with a
new format adds a folder.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import detcli
from detcli.config.section import flattened
from tests.training.processes import metrics


@pytest.fixture(
    params=sorted(path.parent for path in Path(__file__).parent.glob("v*/results.json")),
    ids=lambda path: path.name,
)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def results(stored):
    return json.loads((stored / "results.json").read_text())


@pytest.mark.parametrize("model", ["yolov2.safetensors", "yolov2.onnx", "run/best.safetensors"])
def test_a_model_file_detects_what_it_did(stored, model):
    detector, wanted = detcli.load(stored / model, "cpu"), results(stored)["detections"][model]
    found = detector.predict(stored / results(stored)["photo"])
    assert [detector.classes[label] for label in found.labels] == [d["label"] for d in wanted] != []
    np.testing.assert_allclose(found.scores, [d["score"] for d in wanted], atol=1e-3)
    np.testing.assert_allclose(found.boxes, [d["box"] for d in wanted], atol=0.05)
    if masks := [d["mask"] for d in wanted if d["mask"]]:
        assert coco_mask.iou(list(found.masks), masks, [0] * len(masks)).diagonal().min() > 0.97
        np.testing.assert_allclose(found.mask_scores, [d["mask_score"] for d in wanted], atol=1e-3)


def test_a_run_folder_scores_what_it_did(stored):
    figures, wanted = (
        flattened(detcli.evaluate(stored / "run", device="cpu")),
        results(stored)["figures"],
    )
    assert {key: figures[key] for key in wanted} == pytest.approx(wanted, abs=0.01)


def test_a_run_folder_resumes_as_it_did(cli, stored):
    run, wanted, before = stored / "run", results(stored)["resumed"], metrics(stored / "run")
    longer = ("--set", f"train.steps={wanted['step']}", "--device", "cpu")
    cli("train", "--resume", run, *longer)
    logged = [row for row in metrics(run) if "losses" in row][-1]
    assert (metrics(run)[: len(before)], logged["step"]) == (before, wanted["step"])
    # Which anchors and ROIs are drawn is no promise, so it is the losses' level that is compared.
    assert logged["losses"].keys() == wanted["losses"].keys()
    assert logged["loss"] == pytest.approx(sum(wanted["losses"].values()), rel=0.15)
    assert str(wanted["step"]) in cli("compare", run).out


def test_a_model_file_from_the_hub_detects_what_it_did():
    """Its weights have the names that `transformers` gave them, which a new version may change."""
    folder = Path(__file__).parent
    wanted = results(folder / "hub")
    found = detcli.load(folder / "hub/detr.safetensors").predict(folder / wanted["photo"], score=0)
    assert (
        [d["label"] for d in found.to_dicts()] == [d["label"] for d in wanted["detections"]] != []
    )
    np.testing.assert_allclose(found.boxes, [d["box"] for d in wanted["detections"]], atol=0.05)
