"""`data audit`: run a model on its labels, and write the findings as JSON lines and as a page."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from detcli.config.loader import Settings
from detcli.config.model import InputConfig
from detcli.datasets.dataset import Dataset
from detcli.datasets.splits.build import whole_set
from detcli.evaluation.checks import check_classes
from detcli.evaluation.data_choice import with_run_class_map
from detcli.evaluation.held_out import load_folds
from detcli.evaluation.html_page import data_url, write_page
from detcli.inference.load_pipeline import load_pipeline
from detcli.inference.locate_model import locate_model
from detcli.inference.predict_dataset import predict_dataset
from detcli.labelling.label_errors import Finding, find_label_errors
from detcli.media.channels import composite
from detcli.media.raster import Pixels
from detcli.outputs.overwrite_guard import Inputs, claim_folder
from detcli.results.contact_sheet import resize_long_side
from detcli.results.drawing import draw_coloured
from detcli.runs.folder import RunFolder
from detcli.runtime.progress import with_progress
from detcli.structures.instances import Instances, Objects

_LINES, _PAGE = _FILES = ("findings.jsonl", "findings.html")
_MOST_CROPS, _CROP_SIDE = 300, 320
# A crop is this many times as wide as its object, and at least this many pixels.
_CONTEXT, _LEAST_CONTEXT = 2, 64
_LABEL, _MODEL, _NEIGHBOUR = (255, 200, 0), (0, 190, 255), (150, 150, 150)


def audit_dataset(
    model: Path | None,
    split: str | None,
    device: str,
    settings: Settings,
    out: Path | None,
    force: bool,
) -> tuple[list[Finding], Path]:
    """Audit the dataset that `settings` names. Return the findings, and the path of their page."""
    model_file = locate_model(model)
    config = with_run_class_map(model_file, settings)
    folder = claim_folder(out, "audit", _FILES, Inputs.of_data(config, model_file), force)
    pipeline = load_pipeline(model_file, device, settings)
    dataset = whole_set(config, split, classes=pipeline.card.classes)
    check_classes(dataset, pipeline.card.classes)
    # A model that never saw a label is its best judge.
    by_image: dict[int, Objects] = {}
    for fold in load_folds(RunFolder(model_file.parent), dataset, device, settings):
        by_image |= zip(fold.images, fold.detect(), strict=True)
    others = [image for image in range(len(dataset)) if image not in by_image]
    by_image |= zip(others, predict_dataset(pipeline, dataset, others), strict=True)
    detections = [by_image[image] for image in range(len(dataset))]
    findings = find_label_errors(dataset, detections, pipeline.card.classes, pipeline.card.predict)

    folder.start()
    with folder.open_text(_LINES) as file:
        file.writelines(json.dumps(_as_json(dataset, finding)) + "\n" for finding in findings)
    cards = _cards(dataset, findings[:_MOST_CROPS], pipeline.card.model.input)
    page, template = folder.file(_PAGE), Path(__file__).with_name("audit.html")
    title = f"Labels to check in {config.path}"
    write_page(page, template, title=title, cards=cards, total=len(findings))
    return findings, page


def _as_json(dataset: Dataset, finding: Finding) -> dict[str, object]:
    return {
        "image": str(dataset.path(finding.image)),
        "kind": finding.kind,
        "box": [round(side, 2) for side in finding.box.tolist()],
        "label": finding.label,
        "suggested": finding.suggested,
        "score": round(float(finding.score), 4),
    }


def _cards(dataset: Dataset, findings: list[Finding], input: InputConfig) -> list[Any]:
    """What the page shows of each finding. An image is decoded once for all its crops."""
    cards: list[Any] = []
    by_image = defaultdict(list)
    for finding in findings:
        cards.append({"finding": finding, "name": dataset.path(finding.image).name})
        by_image[finding.image].append(cards[-1])
    for image, own_cards in with_progress(by_image.items(), "Cropping", len(by_image)):
        pixels = composite(dataset.pixels(image, input))
        labels = dataset.instances(image, False).boxes
        for card in own_cards:
            card["crop"] = data_url(_crop(pixels, labels, card["finding"]))
    return cards


def _crop(pixels: Pixels, labels: np.ndarray, finding: Finding) -> Pixels:
    """Draw a finding in a crop around it. The image's other labels are grey."""
    own = np.array([box for box in (finding.other_box, finding.box) if box is not None])
    near, far, limits = own[:, :2].min(0), own[:, 2:].max(0), np.array(pixels.shape[1::-1])
    sides = np.minimum(max(_CONTEXT * (far - near).max(), _LEAST_CONTEXT), limits).astype(int)
    left, top = corner = ((near + far - sides) / 2).clip(0, limits - sides).astype(int)
    crop, factors = resize_long_side(
        pixels[top : top + sides[1], left : left + sides[0]], _CROP_SIDE
    )
    colours = [
        _LABEL if finding.kind == "duplicate" else _MODEL,
        _LABEL if finding.label else _MODEL,
    ]
    for boxes, their_colours in ((labels, [_NEIGHBOUR] * len(labels)), (own, colours[-len(own) :])):
        moved = (boxes - np.tile(corner, 2)) * np.tile(factors, 2)
        objects = Instances(moved, np.zeros(len(boxes), int))
        crop = draw_coloured(crop, objects, their_colours, line=2)
    return crop
