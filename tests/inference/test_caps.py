"""Only a cap that the user set may cut off detections."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import detcli
from detcli.config.maskrcnn import RpnConfig
from detcli.models.maskrcnn.rpn import RPN, RPNOutput
from tests.datasets.files import Read

PINNED = Path(__file__).parents[1] / "promises/v1-e2b2c50"
MODEL = PINNED / "yolov2.safetensors"


@pytest.fixture(scope="module")
def plate():
    """64 photos of shapes in one, which the model is shown at full size."""
    photos = Read(PINNED / "run/data").splits["all"]
    rows = [np.hstack([photos.pixels((8 * row + i) % 16) for i in range(8)]) for row in range(8)]
    return np.vstack(rows)


def detect(model, pixels, **settings):
    settings = {f"predict.{key}": value for key, value in settings.items()}
    return detcli.load(model, settings={"model.input.size": 512, **settings}).predict(pixels)


@pytest.mark.parametrize("model", [MODEL, PINNED / "run"])
def test_the_automatic_cap_cuts_nothing(plate, model):
    """The Mask R-CNN has 40 proposals, and both were stored with the cap of 100."""
    found = detect(model, plate, score=0.2)
    assert len(found) == len(detect(model, plate, score=0.2, max_detections=5000)) > 110


@pytest.mark.parametrize(("cap", "count", "mark"), [(20, "20", "true"), (900, None, "false")])
def test_a_cap_of_the_users_binds_and_is_marked(cli, plate, cap, count, mark):
    Image.fromarray(plate).save("plate.png")
    settings = ["--set", "model.input.size=512", "--set", f"predict.max_detections={cap}"]
    cli("predict", "plate.png", "--model", MODEL, *settings, "--no-draw", "--out", "p")
    with Path("p/images.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert row["capped"] == mark
    assert row["objects"] == (count or str(len(detect(MODEL, plate))))


@pytest.mark.parametrize("model", [MODEL, PINNED / "run"])
def test_what_a_class_threshold_drops_takes_no_room_under_the_cap(plate, model):
    everything = detect(model, plate, score=0.2)
    commonest = everything.classes[np.bincount(everything.labels[:10]).argmax()]
    thresholds = {"score": 0.2, "class_scores": {commonest: 1.0}}
    wanted = detect(model, plate, **thresholds)[:10]
    found = detect(model, plate, **thresholds, max_detections=10)
    np.testing.assert_allclose(found.scores, wanted.scores, atol=1e-5)


@pytest.mark.parametrize(("likely", "proposed"), [(3, 10), (70, 70)])
def test_a_crowded_image_gets_a_proposal_for_each_likely_object(likely, proposed):
    rpn = RPN(8, 1, RpnConfig(anchor_sizes=(8, 16), pre_nms=20, proposals=10))
    lefts = 10 * torch.arange(100.0)
    anchors = torch.stack([lefts, 0 * lefts, lefts + 8, 0 * lefts + 8], 1)
    logits = likely - 1.5 - torch.arange(100.0)[None]
    output = RPNOutput([logits], [torch.zeros(1, 100, 4)], [anchors])
    proposals = rpn.proposals(output, torch.tensor([[8, 1000]]), for_training=False)
    assert torch.equal(proposals.boxes[proposals.is_filled], anchors[:proposed])
