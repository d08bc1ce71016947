"""`detcli export`."""

from importlib.util import find_spec
from pathlib import Path

import click

from detcli.cli import options
from detcli.errors import UsageError

_NOTABLE_LOSS = 0.01  # of AP


@click.command()
@options.model
@options.path("--out", "FILE.onnx", required=True)
@options.switch("--static", "Fix every shape, for OpenCV, TensorRT and edge compilers.")
@options.switch("--int8", "Quantise to 8 bits, and print the AP before and after.")
@options.dataset("--data", help="For --int8: the images to calibrate on. Default: the run's own.")
@options.images
@options.assignments
@options.force
def export(
    model: Path | None,
    out: Path,
    static: bool,
    int8: bool,
    data: Path | None,
    images: Path | None,
    assignments: tuple[str, ...],
    force: bool,
) -> None:
    """Write a model as an ONNX file, and check it against PyTorch."""
    if out.suffix.lower() != ".onnx":
        raise UsageError(f"--out {out}: the name must end in .onnx, by which it is recognised.")
    if (data or images) and not int8:
        raise click.UsageError("--data and --images are for calibration, so pass --int8 too.")
    from detcli.datasets.splits.build import calibration_sets
    from detcli.evaluation.checks import check_classes
    from detcli.evaluation.data_choice import choose_data
    from detcli.inference.backends.onnx_runtime import MISSING_EXTRA
    from detcli.inference.load_pipeline import is_onnx, with_card_settings
    from detcli.inference.locate_model import locate_model
    from detcli.models.checkpoint.model_file import read_model, restore_model

    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise UsageError(MISSING_EXTRA)
    from detcli.export.export_onnx import export_onnx
    from detcli.export.trace import is_exported
    from detcli.outputs.overwrite_guard import Inputs, claim_file

    settings = options.settings_of(assignments, {"data.path": data, "data.images": images})
    file = locate_model(model)
    chosen = choose_data(file, settings) if int8 else None
    if chosen and chosen.config.path is None:
        raise UsageError(f"{file} is not in a run folder. Pass --data with images to calibrate on.")
    claim_file(out, is_exported, Inputs([file]), force)
    if is_onnx(file):
        raise UsageError(f"{file} is already exported. Name the model or run that it came from.")
    tensors, card = read_model(file)
    card = with_card_settings(card, settings)
    sets = calibration_sets(*chosen, card.classes) if chosen else None
    if sets:
        check_classes(sets.val, card.classes)
    changes = export_onnx(restore_model(tensors, card, file), card, out, static, sets)
    for change in changes:
        click.echo(f"{change.kind} AP: {change.before:.3f} before, {change.after:.3f} after")
    if any(change.before - change.after > _NOTABLE_LOSS for change in changes):
        click.echo("Warning: INT8 costs this model accuracy. Prefer the plain export.", err=True)
    click.echo(f"The file has {out.stat().st_size / 1e6:.2f} MB", err=True)
    click.echo(out)
