"""Objects drawn on their image, legibly from a thumbnail to tens of megapixels."""

import colorsys
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from detcli.media.images import Pixels
from detcli.results.fonts import font_for
from detcli.structures import rle
from detcli.structures.instances import Objects
from detcli.structures.masks import Bitmap, Mask

Colour = tuple[int, int, int]

_MASK_OPACITY = 0.4
_IGNORED: Colour = (170, 170, 170)
# Captions stop once they hide this share of the image.
_CAPTION_BUDGET = 0.15


def class_colour(label: int) -> Colour:
    """Steps of the golden ratio around the hue circle keep any run of labels apart."""
    saturation, value = [(0.85, 1.0), (0.55, 1.0), (0.9, 0.85)][label // 5 % 3]
    red, green, blue = colorsys.hsv_to_rgb((0.33 + label * 0.618034) % 1, saturation, value)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw(pixels: Pixels, objects: Objects, classes: Sequence[str]) -> Pixels:
    """Draw true or predicted objects on a copy of the image. Crowds are grey."""
    canvas = pixels.copy()
    scale = float(np.sqrt(canvas.shape[0] * canvas.shape[1]))
    line = max(1, round(scale / 350))
    crowd = np.zeros(len(objects), bool) if objects.crowd is None else objects.crowd
    labels = objects.labels.tolist()
    colours = [_IGNORED if c else class_colour(k) for k, c in zip(labels, crowd, strict=True)]
    runs = _mask_runs(objects, canvas.shape[0], canvas.shape[1])
    # Large objects go first, so that small ones lie on top.
    for row in np.argsort(-(objects.boxes[:, 2:] - objects.boxes[:, :2]).prod(1), kind="stable"):
        x1, y1, x2, y2 = objects.boxes[row].round().astype(int).tolist()
        if row in runs:
            # In a mosaic a mask goes on beyond its image's part, where its box ends.
            bitmap = Bitmap.from_runs(runs[row], height=len(canvas))
            _tint(canvas, bitmap.clipped(y2 + 1, x2 + 1, top=y1 - 1, left=x1 - 1), colours[row])
        cv2.rectangle(canvas, (x1, y1), (max(x2 - 1, x1), max(y2 - 1, y1)), colours[row], line)
    names = ["ignored" if c else classes[k] for k, c in zip(labels, crowd, strict=True)]
    _write_captions(canvas, objects, names, colours, size=max(10, round(scale / 45)))
    return canvas


def _mask_runs(objects: Objects, height: int, width: int) -> dict[int, NDArray[np.int64]]:
    """The run lengths of each object's mask, by its row. Objects with no mask are left out."""
    encoded = {
        row: mask.to_rle(height, width) if isinstance(mask, Mask) else mask
        for row, mask in enumerate([] if objects.masks is None else objects.masks)
        if mask is not None
    }
    return dict(zip(encoded, rle.runs_of(list(encoded.values())), strict=True))


def _tint(canvas: Pixels, bitmap: Bitmap, colour: Colour) -> None:
    rows, columns = bitmap.pixels.shape
    if rows and columns:
        window = canvas[bitmap.top : bitmap.top + rows, bitmap.left : bitmap.left + columns]
        blend = np.column_stack(
            [np.eye(3) * (1 - _MASK_OPACITY), np.multiply(colour, _MASK_OPACITY)]
        )
        window[:] = cv2.copyTo(
            cv2.transform(window, blend), bitmap.pixels.view(np.uint8), window.copy()
        )


def _write_captions(
    canvas: Pixels, objects: Objects, names: list[str], colours: list[Colour], size: int
) -> None:
    """Best first, each where it hides no other. In a crowded scene the rest go by colour alone."""
    height, width = canvas.shape[:2]
    taken: NDArray[Any] = np.zeros((0, 4), int)
    for row, name in enumerate(names):
        score = "" if objects.scores is None else f" {objects.scores[row]:.2f}"
        caption, font = " ".join(name.split())[:40] + score, font_for(name, size)
        sides = (min(round(font.getlength(caption) + size / 3), width), min(size * 5 // 4, height))
        x1, y1, _, y2 = objects.boxes[row].round().astype(int).tolist()
        for top in (y1 - sides[1], y1, y2 - sides[1]):
            corner = np.clip((x1, top), 0, np.subtract((width, height), sides))
            place = np.concatenate([corner, corner + sides])
            if not ((taken[:, :2] < place[2:]) & (taken[:, 2:] > place[:2])).all(1).any():
                patch = Image.new("RGB", sides, colours[row])
                ink = "black" if np.dot(colours[row], (0.3, 0.59, 0.11)) > 120 else "white"
                ImageDraw.Draw(patch).text((size / 6, sides[1] / 2), caption, ink, font, "lm")
                canvas[place[1] : place[3], place[0] : place[2]] = np.asarray(patch)
                taken = np.vstack([taken, place])
                break
        if (taken[:, 2:] - taken[:, :2]).prod(1).sum() > _CAPTION_BUDGET * height * width:
            return
