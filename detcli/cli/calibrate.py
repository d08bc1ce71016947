"""`detcli calibrate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from detcli.cli import options
from detcli.cli.console import print_table
from detcli.errors import UsageError
from detcli.runtime.allocator import keep_freed_memory

if TYPE_CHECKING:
    from detcli.evaluation.calibration import Calibration
    from detcli.evaluation.counts import Counts

_SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)
_COLUMNS = (
    "class",
    "threshold",
    "at least",
    "recall",
    "precision",
    "false per image",
    "wrongly passed",
    "wrongly rejected",
)


@click.command()
@options.model
@options.dataset("--data", help="Default: the run's validation images.")
@options.images
@click.option("--split", metavar="NAME", help="Default: the validation split.")
@click.option("--recall", type=_SHARE, metavar="R", help="The share of the objects to be found.")
@click.option(
    "--precision", type=_SHARE, metavar="P", help="The share of the detections to be right."
)
@options.path("--out", "FILE", "The copy of the model.", required=True)
@options.assignments
@options.device
@options.force
def calibrate(
    model: Path | None,
    data: Path | None,
    images: Path | None,
    split: str | None,
    recall: float | None,
    precision: float | None,
    out: Path,
    assignments: tuple[str, ...],
    device: str,
    force: bool,
) -> None:
    """Copy a model, with thresholds that reach a recall or a precision on new photos."""
    target = recall or precision
    if not target or (recall and precision) or not 0 < target < 1:  # Click lets NaN through.
        raise click.UsageError("Pass either --recall or --precision, as in --recall 0.95.")
    if out.suffix.lower() == ".onnx":
        raise UsageError(
            f"--out {out}: name a .safetensors file. `detcli export` then converts it."
        )
    from detcli.evaluation.calibrate import calibrate_model, write_calibrated
    from detcli.evaluation.calibration import Promise
    from detcli.evaluation.data_choice import choose_data
    from detcli.inference.locate_model import locate_model
    from detcli.models.checkpoint.model_file import is_model_file
    from detcli.outputs.overwrite_guard import Inputs, claim_file

    settings = options.settings_of(assignments, {"data.path": data, "data.images": images})
    file = locate_model(model)
    chosen = choose_data(file, settings)
    claim_file(out, is_model_file, Inputs.of_data(chosen.config, file), force)
    keep_freed_memory()
    promise = Promise("recall" if recall else "precision", target)
    calibration = calibrate_model(file, chosen, split, promise, device, settings)
    write_calibrated(file, calibration, settings, out)
    _print_calibration(calibration)
    click.echo(out)


def _print_calibration(calibration: "Calibration") -> None:
    from detcli.evaluation.calibration import RISK

    (measure, target), counts = calibration.promise, calibration.at_threshold.counts
    classes = calibration.at_threshold.evaluator.truth.classes
    table: list[Sequence[object]] = [_COLUMNS]
    for name, bound in calibration.bounds.items():
        own = counts.columns([classes.index(name)])
        table.append([name, str(calibration.options.class_scores[name]), bound, *_costs(own)])
    promised = counts.columns([classes.index(name) for name in calibration.bounds])
    table.append(["all classes", None, None, *_costs(promised)])
    click.echo(
        f"On new photos like these, each class has a {measure} of at least {target:g}, with "
        f"{1 - RISK:.0%} confidence for each. On these {len(counts.true)} images:\n"
    )
    print_table(table)
    click.echo(
        "\nAn image is wrongly passed if it has objects and no detection, and wrongly rejected if "
        "it has a detection and no objects."
    )
    if promised.true.any(1).all():
        click.echo("Every image here has objects. Add some without, to see how many are rejected.")


def _costs(counts: "Counts") -> list[object]:
    figures, (_, false) = counts.summarize(), counts.errors(axis=1)
    verdicts = [
        f"{is_wrong.mean():.1%} of {len(is_wrong)}" if len(is_wrong) else None
        for is_wrong in counts.verdicts()
    ]
    return [figures["recall"], figures["precision"], f"{false.mean():.2f}", *verdicts]
