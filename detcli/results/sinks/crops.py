"""Each detection as a picture of its own."""

import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detcli.io.paths import safe_stem
from detcli.media.images import Pixels
from detcli.outputs.folder import OutputFolder
from detcli.results.sinks.writers import Frame, Sink
from detcli.structures.instances import Objects
from detcli.structures.masks import Bitmap

_MOST_SAMPLES_ACROSS = 8


class CropShape(NamedTuple):
    """How a detection is cut out."""

    side: int | None  # None keeps the image's own pixels.
    keeps_aspect: bool = False  # Then `side` is the longer side, and else the crop is square.
    margin: float = 0.0  # on each side, as a share of the box
    by_mask: bool = False  # What lies outside the mask is transparent, and black.


class Crops(Sink):
    """crops/CLASS/IMAGE-N.png, where N counts an image's detections from 1, best first."""

    FILES = "crops/*/**/*-*.png"

    def __init__(self, folder: OutputFolder, classes: Sequence[str], shape: CropShape) -> None:
        self._folder, self._shape = folder, shape
        # A name may hold anything, so a folder has only its harmless letters, after its label.
        self._class_folders = [
            Path("crops", safe_stem(f"{label}-" + re.sub(r"[^\w-]", "_", name)[:60]))
            for label, name in enumerate(classes)
        ]

    def file_for(self, frame: Frame, row: int, label: int) -> Path:
        return self._class_folders[label] / f"{frame.stem}-{row + 1}.png"

    def add(self, frame: Frame, found: Objects) -> None:
        for row, label in enumerate(found.labels):
            mask = None
            if self._shape.by_mask and found.masks is not None:
                mask = Bitmap.from_rle(found.masks[row])
            picture, content = crop(frame.pixels, found.boxes[row], self._shape, mask), io.BytesIO()
            picture.save(content, "PNG", compress_level=1)
            self._folder.write(self.file_for(frame, row, label), content.getvalue())


def crop(
    pixels: Pixels, box: NDArray[Any], shape: CropShape, mask: Bitmap | None = None
) -> Image.Image:
    """An RGB picture, or with a mask an RGBA one. The margin stops at the image's edge."""
    limits, margins = np.array(pixels.shape[1::-1]), shape.margin * (box[2:] - box[:2])
    near, far = np.maximum(box[:2] - margins, 0), np.minimum(box[2:] + margins, limits)
    # Resizing reads one pixel past the box.
    border = 0 if shape.side is None else 1
    left, top = np.maximum(near.astype(int) - border, 0).tolist()
    right, bottom = np.minimum(np.ceil(far).astype(int) + border, limits).tolist()
    window = Image.fromarray(pixels[top:bottom, left:right])
    if mask is not None:
        inside, cut_out = mask.clipped(bottom, right, top, left), Image.new("L", window.size)
        if inside.pixels.size:
            cut_out.paste(Image.fromarray(inside.pixels), (inside.left - left, inside.top - top))
        window = Image.composite(window.convert("RGBA"), Image.new("RGBA", window.size), cut_out)
    if shape.side is None:
        return window

    sides = far - near
    width = height = shape.side
    if shape.keeps_aspect:
        width, height = np.maximum(np.round(sides * shape.side / sides.max()), 1).astype(int)
    # A crop smaller than its box averages several samples to a pixel, or it would alias.
    factor = min(math.ceil(sides.max() / shape.side), _MOST_SAMPLES_ACROSS)
    extent = (np.concatenate([near, far]) - [left, top, left, top]).tolist()
    samples = window.transform(
        (width * factor, height * factor), Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR
    )
    return samples.reduce(factor)
