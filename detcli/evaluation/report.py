"""One HTML page on where a model fails. It needs no network and no JavaScript."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli.errors import FileError, listing
from detcli.evaluation.advice import next_steps
from detcli.evaluation.coco import FIGURE_NAMES, Evaluation, Figures
from detcli.evaluation.error_analysis import Analysis, error_costs
from detcli.evaluation.html_page import data_url, write_page
from detcli.media.images import Pixels
from detcli.results.contact_sheet import resize_long_side
from detcli.results.drawing import Colour, class_colour, draw_coloured
from detcli.structures.instances import Instances, Objects

_WORST_IMAGES, _PICTURE_SIDE = 8, 640
_MOST_CAPTIONS = 16  # More would bury the errors that they name.
_RIGHT, _MISSED, _FALSE = (255, 255, 255), (255, 220, 0), (255, 40, 190)
# The photo is dimmed, and the right detections show through faintly.
_PHOTO_LIGHT, _RIGHT_LIGHT = 0.45, 0.25
_CURVE_POINTS = 200
_MOST_CONFUSION_CLASSES = 100  # A larger table is no longer legible, and grows with the square.


def write_report(
    path: Path,
    evaluations: Sequence[Evaluation],
    analysis: Analysis,
    figures: Figures,
    title: str,
    history: Sequence[float],
) -> None:
    """`evaluations` are of boxes and then, if there is one, of masks. `analysis` is of boxes.

    `history` is the AP at each validation of the model's run, if that is known.
    """
    truth, main = analysis.evaluation.truth, evaluations[-1]
    scores, *curves = analysis.curve
    steps = np.unique(np.searchsorted(-scores, -np.linspace(0, 1, _CURVE_POINTS)))
    chosen = steps.clip(max=len(scores) - 1)[: len(scores)]
    precisions = main.curves["precision"][0, :, :, 0, -1].T  # classes by 101 recalls, at IoU 0.5
    scored, recalls = precisions[:, 0] >= 0, np.linspace(0, 1, 101)
    confusion = analysis.confusion()
    shown = _most_confused(confusion)
    thresholds = zip(truth.classes, analysis.thresholds, strict=True)
    write_page(
        path,
        Path(__file__).with_name("report.html"),
        is_tuned_here=analysis.is_tuned_here,
        own_thresholds=listing(
            f"{name} {own:g}" for name, own in thresholds if own != analysis.score
        ),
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
        worst=list(_worst_images(analysis)),
        steps=next_steps(analysis, figures["bbox"], error_costs(analysis.evaluation), history),
    )


def _most_confused(confusion: NDArray[np.int64]) -> list[int]:
    """The rows of the confusion matrix to show: the classes with most errors, then background."""
    errors = (confusion.sum(0) + confusion.sum(1) - 2 * confusion.diagonal())[:-1]
    worst = np.argsort(-errors, kind="stable")[:_MOST_CONFUSION_CLASSES]
    return [*sorted(worst.tolist()), len(errors)]


def _polyline(x: NDArray[Any], y: NDArray[Any]) -> str:
    """SVG points on a plot of 100 by 100."""
    return " ".join(f"{100 * a:.4g},{100 - 100 * b:.4g}" for a, b in zip(x, y, strict=True))


def _worst_images(analysis: Analysis) -> Iterator[dict[str, Any]]:
    truth = analysis.evaluation.truth
    true, kept, correct = (table.sum(1) for table in analysis.counts)
    missed, false = true - correct, kept - correct
    order = np.argsort(-(missed + false), kind="stable")[:_WORST_IMAGES]
    for image in order[(missed + false)[order] > 0].tolist():
        entry = {"name": truth.path(image).name, "missed": missed[image], "false": false[image]}
        try:
            yield entry | {"picture": data_url(_errors_drawn(analysis, image)), "problem": ""}
        except FileError as error:  # A file of predictions can be scored without the images.
            yield entry | {"picture": None, "problem": f"Not drawn: it {error.cause}"}


def _errors_drawn(analysis: Analysis, image: int) -> Pixels:
    truth, (images, found, classes) = analysis.evaluation.truth, analysis.evaluation.predictions
    picture, factors = resize_long_side(truth.pixels(image), _PICTURE_SIDE)
    is_own = analysis.is_kept & (images == image)

    def drawn(canvas: Pixels, objects: Objects, colour: Colour, has_captions: bool) -> Pixels:
        boxes = Instances(objects.boxes * np.tile(factors, 2), objects.labels, objects.scores)
        names = [classes[label] for label in objects.labels] if has_captions else []
        return draw_coloured(canvas, boxes, [colour] * len(objects), names)

    right = drawn(picture, found[is_own & analysis.is_correct], _RIGHT, has_captions=False)
    picture = (_PHOTO_LIGHT * picture + _RIGHT_LIGHT * right).astype(np.uint8)
    missed = truth.instances(image, with_masks=False)[analysis.is_missed[truth.rows(image)]]
    false = found[is_own & ~analysis.is_correct]
    has_captions = len(missed) + len(false) <= _MOST_CAPTIONS
    # A wrong class is both a miss and a false detection in one place, so the miss is drawn around.
    missed = replace(missed, boxes=missed.boxes + np.array([-3, -3, 3, 3]) / np.tile(factors, 2))
    return drawn(drawn(picture, missed, _MISSED, has_captions), false, _FALSE, has_captions)
