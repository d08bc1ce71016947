"""One HTML page on where a model fails. It needs no network and no JavaScript."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from detcli.evaluation.analysis import Analysis, error_costs
from detcli.evaluation.coco import FIGURE_NAMES, Evaluation, Figures
from detcli.files import write_atomically
from detcli.media.images import Pixels, encode_image
from detcli.parsing import FileError
from detcli.results.contact_sheet import thumbnail
from detcli.results.drawing import class_colour
from detcli.structures.instances import object_array
from detcli.structures.masks import Bitmap

_WORST_IMAGES = 8
_CURVE_POINTS = 200
_MOST_CONFUSION_CLASSES = 100  # A larger table is no longer legible, and grows with the square.


def write_report(
    path: Path, evaluations: Sequence[Evaluation], analysis: Analysis, figures: Figures, title: str
) -> None:
    """`evaluations` are of boxes and then, if there is one, of masks. `analysis` is of boxes."""
    truth, main, threshold = analysis.evaluation.truth, evaluations[-1], analysis.threshold or 0
    scores, *curves = analysis.f1_curve
    steps = np.unique(np.searchsorted(-scores, -np.linspace(0, 1, _CURVE_POINTS)))
    chosen = steps.clip(max=len(scores) - 1)[: len(scores)]
    precisions = main.curves["precision"][0, :, :, 0, -1].T  # classes by 101 recalls, at IoU 0.5
    scored, recalls = precisions[:, 0] >= 0, np.linspace(0, 1, 101)
    confusion = analysis.confusion(threshold)
    shown = _most_confused(confusion)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        title=title,
        image_count=len(truth),
        classes=truth.classes,
        colours=[
            "rgb({}, {}, {})".format(*(round(0.8 * c) for c in class_colour(k)))
            for k in range(len(truth.classes))
        ],
        kinds=[evaluation.kind for evaluation in evaluations],
        figure_names=FIGURE_NAMES,
        figures=figures,
        errors=error_costs(main),
        class_curves=[_polyline(recalls, curve) if curve[0] >= 0 else "" for curve in precisions],
        mean_curve=_polyline(recalls, precisions[scored].mean(0)) if scored.any() else "",
        score_curves=[_polyline(scores[chosen], curve[chosen]) for curve in curves],
        confusion=confusion[np.ix_(shown, shown)].tolist(),
        confusion_classes=[truth.classes[label] for label in shown[:-1]],
        worst=list(_worst_images(analysis, threshold)),
    )
    write_atomically(path, page.encode(errors="backslashreplace"))


def _most_confused(confusion: NDArray[np.int64]) -> list[int]:
    """The rows of the confusion matrix to show: the classes with most errors, then background."""
    errors = (confusion.sum(0) + confusion.sum(1) - 2 * confusion.diagonal())[:-1]
    worst = np.argsort(-errors, kind="stable")[:_MOST_CONFUSION_CLASSES]
    return [*sorted(worst.tolist()), len(errors)]


def _polyline(x: NDArray[Any], y: NDArray[Any]) -> str:
    """SVG points on a plot of 100 by 100."""
    return " ".join(f"{100 * a:.4g},{100 - 100 * b:.4g}" for a, b in zip(x, y, strict=True))


def _worst_images(analysis: Analysis, threshold: float) -> Iterator[dict[str, Any]]:
    truth, (images, found, _) = analysis.evaluation.truth, analysis.evaluation.predictions
    true, kept, correct = (table.sum(1) for table in analysis.counts(threshold))
    missed, false = true - correct, kept - correct
    order = np.argsort(-(missed + false), kind="stable")[:_WORST_IMAGES]
    for image in order[(missed + false)[order] > 0].tolist():
        entry = {"name": truth.path(image).name, "missed": missed[image], "false": false[image]}
        try:
            pixels = truth.pixels(image)
        except FileError as error:  # A file of predictions can be scored without the images.
            yield entry | {"pictures": [], "problem": f"Not drawn: it {error.cause}"}
            continue
        own = found[(images == image) & (analysis.evaluation.scores > threshold)]
        if own.masks is not None:
            own = replace(
                own, masks=object_array([mask and Bitmap.from_rle(mask) for mask in own.masks])
            )
        yield entry | {
            "pictures": [
                _data_url(thumbnail(pixels, objects, truth.classes, 640))
                for objects in (truth.instances(image), own)
            ]
        }


def _data_url(picture: Pixels) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(encode_image(picture, ".jpg")).decode()
