"""Builds one-image cases whose answers can be worked out by hand, and reads their reports."""

import html
import json
import os
import re
from pathlib import Path

from tests.datasets.files import photo, write


def box(slot, shift=0):
    return [100 * slot + shift, 0, 40, 40]


def evaluate(cli, objects, detections, *options, names=("cat", "dog")):
    """Objects are (label, box[, fields]), and detections (label, box, score), all in one image."""
    truth = {
        "images": [
            {
                "id": 1,
                "file_name": "<i>.jpg" if os.name == "posix" else "a.jpg",
                "width": 1000,
                "height": 50,
            }
        ],
        "categories": [{"id": label, "name": name} for label, name in enumerate(names)],
        "annotations": [
            {"image_id": 1, "category_id": label, "bbox": b, **dict(*more)}
            for label, b, *more in objects
        ],
    }
    photo(write("set/truth.json", truth).with_name(truth["images"][0]["file_name"]), (1000, 50))
    write(
        "r.json",
        [
            {"image_id": 1, "category_id": label, "bbox": b, "score": score}
            for label, b, score in detections
        ],
    )
    printed = cli(
        "eval", "--predictions", "r.json", "--data", "set/truth.json", "--out", "out", *options
    ).out
    return (
        json.loads(Path("out/metrics.json").read_text()),
        Path("out/report.html").read_text("utf-8"),
        printed,
    )


def table(page, name):
    body = re.search(rf'<table id="{name}".*?<tbody>(.*?)</table>', page, re.DOTALL)[1]
    return [
        list(map(html.unescape, re.findall(r"<t[hd][^>]*>([^<]*)", row)))
        for row in body.split("<tr>")[1:]
    ]


def steps(page):
    return html.unescape(re.search(r'<ol id="next">(.*)</ol>', page, re.DOTALL)[1])
