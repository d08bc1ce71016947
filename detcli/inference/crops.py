"""Each detection as a small picture of one size."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from detcli.files import OutputFolder
from detcli.media.images import Pixels, encode_image
from detcli.naming import safe_stem
from detcli.ops import resize_and_crop
from detcli.results.writers import Frame, Output
from detcli.structures.instances import Objects


class Crops(Output):
    """crops/CLASS/IMAGE-N.png, where N counts an image's detections from 1, best first."""

    FILES = "crops/*/**/*-*.png"

    def __init__(self, folder: OutputFolder, classes: Sequence[str], side: int) -> None:
        self._folder, self._side = folder, side
        # A name may hold anything, so a folder has only its harmless letters, after its label.
        self._class_folders = [
            Path("crops", safe_stem(f"{label}-" + re.sub(r"[^\w-]", "_", name)[:60]))
            for label, name in enumerate(classes)
        ]

    def add(self, frame: Frame, found: Objects) -> None:
        for number, (box, label) in enumerate(zip(found.boxes, found.labels, strict=True), start=1):
            file = self._class_folders[label] / f"{frame.stem}-{number}.png"
            self._folder.write(file, encode_image(crop(frame.pixels, box, self._side), ".png"))


def crop(pixels: Pixels, box: np.ndarray, side: int) -> Pixels:
    """(side, side, 3). Only the box's own surroundings are made floats, however large the image."""
    corner, end = np.maximum(box[:2].astype(int) - 1, 0), np.ceil(box[2:]).astype(int) + 1
    window = torch.tensor(pixels[corner[1] : end[1], corner[0] : end[0]], dtype=torch.float32)
    # A crop smaller than its box averages several samples to a pixel, or it would alias.
    factor = int(np.clip(np.ceil((box[2:] - box[:2]).max() / side), 1, 8))
    inset = (box[2:] - box[:2]) / (2 * side * factor)
    centres = np.array([box[:2] + inset, box[2:] - inset]) - corner - 0.5
    fractions = (centres[:, ::-1] / np.maximum(np.subtract(window.shape[:2], 1), 1)).clip(0, 1)
    samples = resize_and_crop(
        window.permute(2, 0, 1)[None],
        torch.tensor(fractions).view(1, 4),
        torch.tensor([0]),
        side * factor,
    )
    (means,) = torch.nn.functional.avg_pool2d(samples, factor)
    return means.permute(1, 2, 0).round().byte().contiguous().numpy()
