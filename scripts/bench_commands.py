"""Times whole commands against their peers: same weights, input and threads, and equal results.

Rivals take turns, each in a fresh process. Prints a Markdown table. Words as arguments pick rows:
predict, step, yolo or eval. This file imports no PyTorch, since a child's peak memory starts
from its parent's. Linux only.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask

ROUNDS = int(os.environ.get("ROUNDS", 3))
PROGRAMS = Path(__file__).resolve().parent / "commands"
YOLO_IMAGES = 80
# The peers keep 100 detections, and remove no duplicates or specks.
AS_THEY_ARE = " --set predict.allow_stacked=true --set predict.speck_share=0"
LIKE_THE_PEERS = " --set predict.max_detections=100" + AS_THEY_ARE


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def run(words: str) -> Run:
    """`words` are a program of `commands/`, or detcli, and its arguments."""
    program, *arguments = words.split()
    start = ["-m", "detcli"] if program == "detcli" else [str(PROGRAMS / program)]
    began = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen(
            [sys.executable, *start, *arguments],
            stdout=output,
            stderr=errors,
            env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        output.seek(0), errors.seek(0)
        if status:
            raise RuntimeError(f"{words} failed:\n{errors.read()}")
        return Run(seconds, usage.ru_maxrss / 1000, output.read())


def in_turns(*rivals: str) -> list[list[Run]]:
    """Each rival's runs."""
    rounds = [[run(rival) for rival in rivals] for _ in range(ROUNDS)]
    return [list(runs) for runs in zip(*rounds, strict=True)]


def report(work: str, peer: str, theirs: list[Run], ours: list[Run], aim: float | None) -> None:
    seconds = [statistics.median(each.seconds for each in runs) for runs in (theirs, ours)]
    peaks = [max(each.megabytes for each in runs) for runs in (theirs, ours)]
    ratio = seconds[0] / seconds[1]
    goal = "" if aim is None else f"{aim}x" + ("" if ratio >= aim else ", missed")
    times = [f"{each:.3g}" for each in seconds]
    cells = [work, peer, *times, f"{ratio:.2f}x", goal, *(f"{peak:,.0f}" for peak in peaks)]
    print("|", " | ".join(cells), "|", flush=True)


def check_same_detections(ours: Path, theirs: Path) -> None:
    """Rounding may tip a suppression or the cap, so a few in a hundred may differ."""
    has_twin = []
    for lines in zip(*(file.read_text().splitlines() for file in (ours, theirs)), strict=True):
        found, wanted = (json.loads(line)["detections"] for line in lines)
        for these, those in ((found, wanted), (wanted, found)):
            has_twin += [any(_alike(one, other) for other in those) for one in these]
    assert len(has_twin) > 1000 and np.mean(has_twin) > 0.95, (len(has_twin), np.mean(has_twin))


def _alike(one: dict[str, Any], other: dict[str, Any]) -> bool:
    if one["label"] != other["label"] or abs(one["score"] - other["score"]) > 2e-3:
        return False
    if np.abs(np.subtract(one["box"], other["box"])).max() > 1:
        return False
    masks = [each.get("mask") for each in (one, other)]
    if not masks[0]:
        return True
    union, shared = (coco_mask.area(coco_mask.merge(masks, both)) for both in (False, True))
    return bool(union - shared <= 0.05 * union + 5)


def predict() -> None:
    run("inputs.py maskrcnn")
    theirs, ours = in_turns(
        "predict_torchvision.py",
        "detcli predict photos --model model.safetensors --score 0.05 --no-draw --out out --force"
        + LIKE_THE_PEERS,
    )
    check_same_detections(Path("out/predictions.jsonl"), Path("peer.jsonl"))
    assert "800 objects" in ours[0].output
    report("`predict`, Mask R-CNN ResNet-50, 8 photos", "torchvision", theirs, ours, 2.3)


def step() -> None:
    run("inputs.py maskrcnn")
    rivals = in_turns("step.py torchvision", "step.py detcli")
    (peer, *_), (own, *_) = figures = [[json.loads(r.output) for r in runs] for runs in rivals]
    assert peer["regions"] == own["regions"], (peer, own)
    theirs, ours = (
        [each._replace(seconds=said["seconds"]) for each, said in zip(*pair, strict=True)]
        for pair in zip(rivals, figures, strict=True)
    )
    work = "A training step of it, {} and {} regions".format(*own["regions"])
    report(work, "torchvision", theirs, ours, 1.5)


def yolo() -> None:
    """The time for an image is that for a folder less that for one, which is mostly start-up."""
    run(f"inputs.py darknet {YOLO_IMAGES + 1}")
    commands = [
        "predict_opencv.py {}",
        "detcli predict {} --model model.onnx --no-draw --out onnx --force" + AS_THEY_ARE,
        "detcli predict {} --model model.safetensors --no-draw --out out --force"
        " --set predict.nms_iou=0.4" + LIKE_THE_PEERS,
    ]
    runs = in_turns(*(line.format(each) for line in commands for each in ("one", "photos")))
    check_same_detections(Path("out/predictions.jsonl"), Path("peer.jsonl"))
    check_same_detections(Path("out/predictions.jsonl"), Path("onnx/predictions.jsonl"))
    opencv, onnx, ours = (
        [
            whole._replace(seconds=(whole.seconds - start.seconds) / YOLO_IMAGES)
            for start, whole in zip(starts, wholes, strict=True)
        ]
        for starts, wholes in zip(runs[::2], runs[1::2], strict=True)
    )
    work = "`predict`, Darknet-19 at 416, per image"
    report(work, "OpenCV 4 `dnn`", opencv, ours, 1.8)
    report(work, "ONNX Runtime", onnx, ours, None)


def evaluate() -> None:
    run("inputs.py results")
    theirs, ours = in_turns(
        "eval_pycocotools.py", "detcli eval --predictions results.json --data truth.json --json"
    )
    wanted, figures = json.loads(theirs[0].output), json.loads(ours[0].output)
    for kind, values in wanted.items():
        np.testing.assert_allclose(list(figures[kind].values())[:12], values, atol=1e-4)
    report("`eval --predictions`, 5,000 images, boxes and masks", "pycocotools", theirs, ours, 8)


def main(*words: str) -> None:
    benchmarks = {"predict": predict, "step": step, "yolo": yolo, "eval": evaluate}
    print("| Work | Peer | Peer, s | detcli, s | Speed-up | Aim | Peer, MB | detcli, MB |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for word in words or benchmarks:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            benchmarks[word]()


if __name__ == "__main__":
    main(*sys.argv[1:])
