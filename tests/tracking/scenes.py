"""Saved predictions of objects whose paths are known."""

import json
from pathlib import Path

import numpy as np

from detcli.structures.instances import Instances

RATE = 25


def seen(x, y=100, side=40, label="car", score=0.9):
    box = [x - side / 2, y - side / 2, x + side / 2, y + side / 2]
    return {"label": label, "score": score, "box": box, "mask": None, "mask_score": None}


def walk(*stops, speed=4):
    """One object's frames, along straight stretches between points."""
    points = [np.array(stops[0], float)]
    for stop in stops[1:]:
        steps = round(np.linalg.norm(stop - points[-1]) / speed)
        points += list(np.linspace(points[-1], stop, steps + 1)[1:])
    return [[seen(*point.tolist())] for point in points]


def as_objects(detections):
    return Instances(
        np.array([d["box"] for d in detections], float).reshape(-1, 4),
        np.array([["car", "van"].index(d["label"]) for d in detections], int),
        np.array([d["score"] for d in detections], float),
    )


def lines_for(frames, video="clip.mp4", rate=RATE):
    place = {"image": video, "width": 640, "height": 480}
    return [
        json.dumps(place | {"frame": i, "time": i / rate, "detections": detections}) + "\n"
        for i, detections in enumerate(frames)
    ]


def save(frames, **how):
    Path("found.jsonl").write_text("".join(lines_for(frames, **how)))
    return "found.jsonl"
