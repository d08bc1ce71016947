"""`detcli export`."""

from importlib.util import find_spec
from pathlib import Path

import click

from detcli.cli import options
from detcli.errors import UsageError


@click.command()
@options.model
@click.option("--out", type=options.PATH, required=True, metavar="FILE.onnx")
@options.assignments
@options.force
@options.debug
def export(model: Path | None, out: Path, assignments: tuple[str, ...], force: bool) -> None:
    """Write a model as an ONNX file, with decoding and NMS, and check it against PyTorch."""
    if out.suffix.lower() != ".onnx":
        raise UsageError(f"--out {out}: the name must end in .onnx, by which it is recognised.")
    from detcli.inference.loading import with_card_settings
    from detcli.inference.locate import locate_model
    from detcli.inference.onnx_backend import MISSING_EXTRA
    from detcli.models.file import read_model, restore_model

    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise UsageError(MISSING_EXTRA)
    from detcli.export.graph import export_onnx, is_exported
    from detcli.outputs.claims import Inputs, claim_file

    file = locate_model(model)
    claim_file(out, is_exported, Inputs([file]), force)
    tensors, card = read_model(file)
    card = with_card_settings(card, options.settings_of(assignments, {}))
    export_onnx(restore_model(tensors, card, file), card, out)
    click.echo(out)
