"""The files of `eval --out`: metrics.json, and one HTML page on where the model fails."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli.errors import FileError
from detcli.evaluation.coco_metrics import METRIC_NAMES, Metrics
from detcli.evaluation.counts import ThresholdAnalysis
from detcli.evaluation.error_analysis import error_costs
from detcli.evaluation.evaluate import REPORT_FILES, EvaluationResult
from detcli.evaluation.html_page import data_url, write_page
from detcli.evaluation.recommendations import next_steps
from detcli.io.atomic import write_atomically
from detcli.media.raster import Pixels
from detcli.outputs.folder import OutputFolder
from detcli.results.contact_sheet import resize_long_side
from detcli.results.drawing import Colour, class_colour, draw_coloured
from detcli.structures.instances import Instances, Objects

_PICTURE_SIDE = 640
_MOST_CAPTIONS = 16  # More would bury the errors that they name.
_RIGHT, _MISSED, _FALSE = (255, 255, 255), (255, 220, 0), (255, 40, 190)
# The photo is dimmed, and the right detections show through faintly.
_PHOTO_LIGHT, _RIGHT_LIGHT = 0.45, 0.25
_CURVE_POINTS = 200
_MOST_CONFUSION_CLASSES = 100  # A larger table is no longer legible, and grows with the square.


def write_report(
    folder: OutputFolder, result: EvaluationResult, metrics: Metrics, title: str, most_images: int
) -> Path:
    """Write `metrics`, and a page with the worst `most_images`. Return the page's path."""
    analysis, truth = result.at_threshold, result.evaluators[0].truth
    folder.create()
    metrics_file, page = map(folder.file, REPORT_FILES)
    write_atomically(metrics_file, json.dumps(metrics, indent=2) + "\n")

    classes, confusion = truth.classes, analysis.confusion_matrix()
    shown = _most_confused(confusion)
    write_page(
        page,
        Path(__file__).with_name("report.html"),
        is_tuned_here=analysis.is_tuned_here,
        counted=analysis.description,
        thresholds=sorted(set(analysis.thresholds)),
        title=title,
        headline=analysis.headline,
        training_notice=result.training_notice if result.training_images else "",
        left_out=result.left_out,
        class_errors=np.transpose(analysis.counts.errors(axis=0)).tolist(),
        images_with_errors=np.any(analysis.counts.errors(axis=1), axis=0).sum(),
        classes=classes,
        colours=[_css_colour(label) for label in range(len(classes))],
        metric_names=METRIC_NAMES,
        metrics=metrics,
        errors=error_costs(result.evaluators[-1]),
        confusion=confusion[np.ix_(shown, shown)].tolist(),
        confusion_classes=[classes[label] for label in shown[:-1]],
        worst=list(_worst_images(analysis, most_images)),
        steps=next_steps(result, metrics["bbox"]),
        **_curves(result),
    )
    return page


def _curves(result: EvaluationResult) -> dict[str, Any]:
    """The lines of the two plots: precision against recall, and each against the threshold."""
    scores, *curves = result.at_threshold.curve
    steps = np.unique(np.searchsorted(-scores, -np.linspace(0, 1, _CURVE_POINTS)))
    chosen = steps.clip(max=len(scores) - 1)[: len(scores)]
    # Classes by 101 recalls, at IoU 0.5.
    precisions = result.evaluators[-1].accumulated["precision"][0, :, :, 0, -1].T
    scored, recalls = precisions[:, 0] >= 0, np.linspace(0, 1, 101)
    return {
        "class_curves": [_polyline(recalls, row) if row[0] >= 0 else "" for row in precisions],
        "mean_curve": _polyline(recalls, precisions[scored].mean(0)) if scored.any() else "",
        "score_curves": [_polyline(scores[chosen], curve[chosen]) for curve in curves],
    }


def _css_colour(label: int) -> str:
    """A class's colour, darkened to show on white."""
    return f"rgb{tuple(round(0.8 * channel) for channel in class_colour(label))}"


def _most_confused(confusion: NDArray[np.int64]) -> list[int]:
    """The rows of the confusion matrix to show: the classes with most errors, then background."""
    errors = (confusion.sum(0) + confusion.sum(1) - 2 * confusion.diagonal())[:-1]
    worst = np.argsort(-errors, kind="stable")[:_MOST_CONFUSION_CLASSES]
    return [*sorted(worst.tolist()), len(errors)]


def _polyline(x: NDArray[Any], y: NDArray[Any]) -> str:
    """SVG points on a plot of 100 by 100."""
    return " ".join(f"{100 * a:.4g},{100 - 100 * b:.4g}" for a, b in zip(x, y, strict=True))


def _worst_images(analysis: ThresholdAnalysis, most: int) -> Iterator[dict[str, Any]]:
    truth = analysis.evaluator.truth
    missed, false = analysis.counts.errors(axis=1)
    order = np.argsort(-(missed + false), kind="stable")[:most]
    for image in order[(missed + false)[order] > 0].tolist():
        # A label file may name an image by a Windows path, on any system.
        name = PureWindowsPath(truth.path(image)).name
        entry = {"name": name, "missed": missed[image], "false": false[image]}
        try:
            yield entry | {"picture": data_url(_draw_errors(analysis, image)), "problem": ""}
        except FileError as error:  # A file of predictions can be scored without the images.
            cause = error.cause.replace(str(truth.path(image)), name)
            yield entry | {"picture": None, "problem": f"Not drawn: it {cause}"}


def _draw_errors(analysis: ThresholdAnalysis, image: int) -> Pixels:
    truth, (images, found, classes) = analysis.evaluator.truth, analysis.evaluator.predictions
    picture, factors = resize_long_side(truth.pixels(image), _PICTURE_SIDE)
    is_own = analysis.is_kept & (images == image)

    def draw(canvas: Pixels, objects: Objects, colour: Colour, has_captions: bool) -> Pixels:
        boxes = Instances(objects.boxes * np.tile(factors, 2), objects.labels, objects.scores)
        names = [classes[label] for label in objects.labels] if has_captions else []
        return draw_coloured(canvas, boxes, [colour] * len(objects), names)

    right = draw(picture, found[is_own & analysis.is_correct], _RIGHT, has_captions=False)
    picture = (_PHOTO_LIGHT * picture + _RIGHT_LIGHT * right).astype(np.uint8)
    missed = truth.instances(image, with_masks=False)[analysis.is_missed[truth.rows(image)]]
    false = found[is_own & ~analysis.is_correct]
    has_captions = len(missed) + len(false) <= _MOST_CAPTIONS
    # A wrong class is both a miss and a false detection in one place, so the miss is drawn around.
    missed = replace(missed, boxes=missed.boxes + np.array([-3, -3, 3, 3]) / np.tile(factors, 2))
    return draw(draw(picture, missed, _MISSED, has_captions), false, _FALSE, has_captions)
