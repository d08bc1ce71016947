"""An audit's files: findings.jsonl for programs, and a page with a crop of each finding."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detcli.datasets.dataset import Dataset
from detcli.evaluation.html_page import data_url, write_page
from detcli.labelling.audit import Finding
from detcli.media.images import Pixels, ValueRange
from detcli.outputs.folder import OutputFolder
from detcli.results.contact_sheet import resize_long_side
from detcli.results.drawing import draw_coloured
from detcli.runtime.progress import tracked
from detcli.structures.instances import Instances

LINES, PAGE = FILES = ("findings.jsonl", "findings.html")
_MOST_CROPS, _CROP_SIDE = 300, 320
# A crop is this many times as wide as its object, and at least this many pixels.
_CONTEXT, _LEAST_CONTEXT = 2, 64
_LABEL, _MODEL, _NEIGHBOUR = (255, 200, 0), (0, 190, 255), (150, 150, 150)


def write_findings(
    folder: OutputFolder,
    dataset: Dataset,
    findings: Sequence[Finding],
    title: str,
    value_range: ValueRange,
) -> None:
    with folder.open_text(LINES) as file:
        for finding in findings:
            line = {
                "image": str(dataset.path(finding.image)),
                "kind": finding.kind,
                "box": [round(side, 2) for side in finding.box.tolist()],
                "label": finding.label,
                "suggested": finding.suggested,
                "score": round(float(finding.score), 4),
            }
            file.write(json.dumps(line) + "\n")

    shown, places_by_image, crops = findings[:_MOST_CROPS], defaultdict(list), dict[int, str]()
    for place, finding in enumerate(shown):
        places_by_image[finding.image].append(place)
    for image, places in tracked(places_by_image.items(), "Cropping", len(places_by_image)):
        pixels, labels = dataset.pixels(image, value_range), dataset.instances(image, False).boxes
        crops |= {place: data_url(_crop(pixels, labels, shown[place])) for place in places}
    cards = [
        {"finding": finding, "name": dataset.path(finding.image).name, "crop": crops[place]}
        for place, finding in enumerate(shown)
    ]
    template = Path(__file__).with_name("findings.html")
    write_page(folder.file(PAGE), template, title=title, cards=cards, total=len(findings))


def _crop(pixels: Pixels, labels: np.ndarray, finding: Finding) -> Pixels:
    """The object with its surroundings. The image's other labels are grey."""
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
        crop = draw_coloured(
            crop, Instances(moved, np.zeros(len(boxes), int)), their_colours, line=2
        )
    return crop
