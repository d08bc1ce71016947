"""How well `detcli track` keeps identities on MOT15's street sequences.

Its argument is a folder with a folder for each sequence, which holds det.txt and gt.txt.
"""

import contextlib
import io
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from detcli.cli.main import run
from detcli.structures.box_iou import pairwise_iou

FRAME_RATE = 25
LEAST_IDF1 = {"TUD-Campus": 70, "TUD-Stadtmitte": 78}

Table = NDArray[Any]  # a row for each box: frame from 0, id, x1, y1, x2, y2, score


def read_table(file: Path) -> Table:
    table = np.loadtxt(file, delimiter=",")[:, :7]
    table[:, 0] -= 1
    table[:, 4:6] += table[:, 2:4]
    return table


def with_progress(detections: Table, frame_count: int) -> Table:
    """The boxes that the command gives a track."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with Path("found.jsonl").open("w") as file:
            for frame in range(frame_count):
                rows = detections[detections[:, 0] == frame].tolist()
                found = [{"label": "person", "score": row[6], "box": row[2:6]} for row in rows]
                place = {"image": "street.mp4", "frame": frame, "time": frame / FRAME_RATE}
                print(json.dumps(place | {"detections": found}), file=file)
        with contextlib.redirect_stdout(io.StringIO()):
            if run(["track", "found.jsonl", "--out", "out"]):
                sys.exit("detcli track failed")
        lines = map(json.loads, Path("out/predictions.jsonl").read_text().splitlines())
    return np.array(
        [
            [line["frame"], found["track"], *found["box"], found["score"]]
            for line in lines
            for found in line["detections"]
            if found["track"] is not None
        ]
    )


def idf1(truth: Table, tracks: Table) -> float:
    """The F1 of boxes at an IoU of 0.5, where each track may stand for only one true object.

    It is defined by Ristani et al., 2016, and runs from 0 to 100 here.
    """
    shared_frames = Counter[tuple[int, int]]()
    for frame in np.unique(truth[:, 0]):
        true, found = (table[table[:, 0] == frame] for table in (truth, tracks))
        for first, second in np.argwhere(pairwise_iou(true[:, 2:6], found[:, 2:6]) >= 0.5):
            shared_frames[int(true[first, 1]), int(found[second, 1])] += 1
    matrix = np.zeros([int(table[:, 1].max()) + 1 for table in (truth, tracks)])
    for pair, count in shared_frames.items():
        matrix[pair] = count
    right = matrix[linear_sum_assignment(matrix, maximize=True)].sum()
    return float(200 * right / (len(truth) + len(tracks)))


def main(folder: Path) -> None:
    if not folder.is_dir():
        print(f"Tracking was not measured: {folder} is missing. Set MOT to MOT15's sequences.")
        return
    print("| Sequence | People | Tracks | IDF1 |\n|---|--:|--:|--:|")
    shortfalls = []
    for name, least in LEAST_IDF1.items():
        truth, detections = (read_table(folder / name / file) for file in ("gt.txt", "det.txt"))
        tracks = with_progress(detections, frame_count=int(truth[:, 0].max()) + 1)
        people, found = (len(np.unique(table[:, 1])) for table in (truth, tracks))
        print(f"| {name} | {people} | {found} | {(score := idf1(truth, tracks)):.1f} |")
        shortfalls += [f"{name} is under {least}."] if score < least else []
    if shortfalls:
        sys.exit(" ".join(shortfalls))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
