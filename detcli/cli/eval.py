"""`detcli eval`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from detcli.cli import options
from detcli.cli.console import print_table
from detcli.errors import DetcliError, UsageError, suggestion
from detcli.io.atomic import write_atomically
from detcli.outputs.folder import OutputFolder
from detcli.runtime.allocator import keep_freed_memory

if TYPE_CHECKING:
    from detcli.evaluation.coco import Evaluation
    from detcli.evaluation.evaluate import Scored

_METRICS, _REPORT = "metrics.json", "report.html"
_PER_CLASS = ("AP", "AP50", "AP75", "AR100")


@click.command("eval")
@options.model
@click.option(
    "--predictions",
    type=options.PATH,
    metavar="FILE",
    help="Score COCO results or a predictions.jsonl, in place of a model.",
)
@options.dataset("--data", help="Default: the run's validation images.")
@options.images
@click.option("--split", metavar="NAME", help="Default: the validation split.")
@click.option(
    "--score",
    type=click.FloatRange(0, 1),
    metavar="T",
    help="The threshold for the report's precision and recall. Default: the model's own.",
)
@options.as_json
@click.option(
    "--out", type=options.PATH, metavar="DIR", help="Write metrics.json and report.html here."
)
@click.option(
    "--min",
    "minimums",
    multiple=True,
    metavar="FIGURE=VALUE",
    help="Exit with 1 if a figure is lower, as in bbox.AP50=0.7. May be repeated.",
)
@click.option("--voc", is_flag=True, help="Add Pascal VOC's AP, over 11 points and over all.")
@options.tile
@options.refine
@options.assignments
@options.device
@options.force
@options.debug
def evaluate(
    model: Path | None,
    predictions: Path | None,
    data: Path | None,
    images: Path | None,
    split: str | None,
    score: float | None,
    as_json: bool,
    out: Path | None,
    minimums: tuple[str, ...],
    voc: bool,
    tile: int | None,
    refine: bool,
    assignments: tuple[str, ...],
    device: str,
    force: bool,
) -> None:
    """Score a model, or a file of predictions, on labelled images."""
    if model and predictions:
        raise click.UsageError("Pass --model or --predictions, not both.")
    if refine and predictions:
        raise click.UsageError("--refine needs --model. Or pass it to `detcli predict`.")
    from detcli.evaluation.evaluate import choose_data, match_file, match_model
    from detcli.evaluation.scoring import figures_with_intervals
    from detcli.evaluation.voc import voc_figures
    from detcli.inference.locate_model import locate_model
    from detcli.outputs.overwrite_guard import Inputs, claim_folder
    from detcli.runs.folder import RunFolder

    gates = [_parse_minimum(minimum) for minimum in minimums]
    flags = {"data.path": data, "data.images": images, "predict.tile": tile, "predict.score": score}
    settings = options.settings_of(assignments, flags | {"predict.refine": refine or None})
    file = predictions or locate_model(model)
    chosen = choose_data(None if predictions else file, settings)
    inputs = Inputs.of_data(chosen.config, file)
    folder = claim_folder(out, "eval", [_METRICS, _REPORT], inputs, force) if out else None
    if predictions:
        scored = match_file(file, split, settings, "find" if out else "ignore")
    else:
        keep_freed_memory()
        scored = match_model(file, chosen, split, device, settings)
    evaluations = scored.evaluations
    figures = figures_with_intervals(evaluations)
    figures |= {"voc": voc_figures(evaluations[0])} if voc else {}

    if as_json:
        click.echo(json.dumps(figures, indent=2))
    else:
        _print_figures(figures, evaluations)
        _print_remarks(scored)
    if folder:
        title = f"{predictions or model or 'The newest run'} on {data or 'its validation images'}"
        history = [] if predictions else RunFolder(file.parent).validation_curve()
        _write_files(folder, scored, figures, title, history)
    _enforce(gates, figures)


def _print_remarks(scored: "Scored") -> None:
    from detcli.evaluation.advice import class_thresholds
    from detcli.evaluation.error_analysis import Analysis, error_costs

    main = scored.evaluations[-1]
    if (error := error_costs(main)[0]).cost > 0:
        click.echo(
            f"\nThe costliest error is {error.name} ({error.meaning}): "
            f"{error.cost:.3f} of {main.kind} AP50."
        )
    if scored.predict:
        analysis = Analysis(scored.evaluations[0], scored.predict)
        true, found, correct = (table.sum() for table in analysis.counts)
        click.echo(
            f"At the threshold {analysis.score:.3g}, {correct} of the {true} objects are found, "
            f"with {found - correct} false detections."
        )
        for remark in class_thresholds(analysis):
            click.echo(remark)


def _write_files(
    folder: OutputFolder,
    scored: "Scored",
    figures: dict[str, Any],
    title: str,
    history: list[float],
) -> None:
    from detcli.evaluation.error_analysis import Analysis, error_costs
    from detcli.evaluation.report import write_report

    evaluations = scored.evaluations
    analysis = Analysis(evaluations[0], scored.predict)
    costs = {error.name: error.cost for error in error_costs(evaluations[-1])}
    figures = {**figures, "threshold": analysis.figures(), "errors": costs}
    folder.create()
    write_atomically(folder.file(_METRICS), json.dumps(figures, indent=2) + "\n")
    write_report(report := folder.file(_REPORT), evaluations, analysis, figures, title, history)
    click.echo(f"The report is {report}", err=True)


def _print_figures(figures: dict[str, Any], evaluations: "list[Evaluation]") -> None:
    import numpy as np

    from detcli.evaluation.coco import FIGURE_NAMES

    kinds = [evaluation.kind for evaluation in evaluations]
    print_table(
        [["", *FIGURE_NAMES], *([kind, *map(figures[kind].get, FIGURE_NAMES)] for kind in kinds)]
    )
    for kind, spans in figures["intervals"].items():
        if spans["AP"]:
            text = (f"{name} {low:.3f} to {high:.3f}" for name, (low, high) in spans.items())
            click.echo(f"95% intervals of {kind}: {', '.join(text)}")
    for evaluation in evaluations:
        click.echo()
        per_class, truth = figures[evaluation.kind]["per_class"], evaluation.truth
        counts = np.bincount(truth.objects.labels[evaluation.is_scored], minlength=len(per_class))
        rows: Iterable[list[object]] = (
            [name, *map(row.get, _PER_CLASS), count]
            for (name, row), count in zip(per_class.items(), counts.tolist(), strict=True)
        )
        print_table([[f"{evaluation.kind} by class", *_PER_CLASS, "objects"], *rows])
    if voc := figures.get("voc"):
        click.echo()
        rows = (
            [name, row["AP11"], row["AP"]]
            for name, row in [("mean", voc), *voc["per_class"].items()]
        )
        print_table([["VOC", "AP11", "AP"], *rows])


def _parse_minimum(minimum: str) -> tuple[str, float]:
    key, _, text = minimum.rpartition("=")
    try:
        value = float(text)
    except ValueError:
        value = -1
    if not key or not 0 <= value <= 1:
        raise UsageError(f"--min {minimum}: give a figure and a fraction, as in bbox.AP50=0.7.")
    return key, value


def _enforce(gates: list[tuple[str, float]], figures: dict[str, Any]) -> None:
    from detcli.config.section import flattened

    flat = {
        key: value for key, value in flattened(figures).items() if not key.startswith("intervals")
    }
    missed = []
    for key, least in gates:
        if key not in flat:
            raise UsageError(f"--min: there is no figure {key!r}; {suggestion(key, flat)}")
        if flat[key] is None:
            missed.append(f"{key} is undefined, as the data has no such objects")
        elif flat[key] < least:
            missed.append(f"{key} is {flat[key]:.4f}, below the minimum of {least}")
    if missed:
        raise DetcliError("; ".join(missed) + ".")
