"""Scores a mask model as cell counters are scored: by F1 at a mask IoU of 0.5, and by its counts.

Usage: bench_nuclei.py MODEL DATASET SPLIT. The detections are those that `predict` gives.
"""

import sys
from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask
from scipy.optimize import linear_sum_assignment

import detcli
from detcli.config.data import DataConfig
from detcli.datasets.reader import read_dataset


def main(model: str, data: str, split: str) -> None:
    dataset, detector = read_dataset(Path(data), DataConfig())[split], detcli.load(model)
    counts = []
    for image in range(len(dataset)):
        truth = [dataset.rle(row, image) for row in dataset.rows(image)]
        masks = detector.predict(dataset.path(image)).masks
        assert masks is not None, "the model gives no masks"
        overlaps = coco_mask.iou(masks.tolist(), truth, [False] * len(truth))
        is_match = np.reshape(overlaps, (len(masks), len(truth))) >= 0.5
        right = is_match[linear_sum_assignment(is_match, maximize=True)].sum()
        counts.append((right, len(masks), len(truth)))
    right, found, labelled = np.array(counts).T
    error = np.mean(np.abs(found - labelled) / labelled.clip(min=1))
    figures = detcli.evaluate(model, data=data, split=split)
    print(f"{right.sum()} right of {found.sum()} found and {labelled.sum()} labelled")
    print(f"F1 {2 * right.sum() / (found + labelled).sum():.3f}")
    print(f"Mean error of an image's count {error:.1%}")
    print(f"Mask AP {100 * figures['segm']['AP']:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
