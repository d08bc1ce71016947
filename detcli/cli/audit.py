"""`detcli data audit`."""

from collections import Counter
from pathlib import Path

import click

from detcli.cli import options
from detcli.cli.console import print_table
from detcli.runtime.allocator import keep_freed_memory


@click.command()
@click.argument("path", type=options.PATH)
@options.model
@click.option("--out", type=options.PATH, metavar="DIR", help="Default: a new folder under runs/.")
@options.images
@click.option("--split", metavar="NAME", help="Default: every split.")
@options.assignments
@options.device
@options.force
@options.debug
def audit(
    path: Path,
    model: Path | None,
    out: Path | None,
    images: Path | None,
    split: str | None,
    assignments: tuple[str, ...],
    device: str,
    force: bool,
) -> None:
    """List the labels that a model finds likeliest to be wrong. It changes none."""
    from detcli.config.loader import data_settings
    from detcli.datasets.splits.build import whole_set
    from detcli.evaluation.scoring import check_classes
    from detcli.inference.load_pipeline import load_pipeline
    from detcli.inference.locate_model import locate_model
    from detcli.inference.predict_dataset import predict_dataset
    from detcli.labelling import findings as files
    from detcli.labelling.audit import audit
    from detcli.outputs.overwrite_guard import Inputs, claim_folder

    settings = options.settings_of(assignments, {"data.path": path, "data.images": images})
    config, file = data_settings(settings), locate_model(model)
    folder = claim_folder(out, "audit", files.FILES, Inputs.of_data(config, file), force)
    dataset = whole_set(config, split)
    keep_freed_memory()
    pipeline = load_pipeline(file, device, settings)
    card = pipeline.card
    check_classes(dataset, card.classes)
    findings = audit(dataset, predict_dataset(pipeline, dataset, range(len(dataset))), card.classes)
    folder.start()
    title = f"Labels to check in {path}"
    files.write_findings(folder, dataset, findings, title, card.model.input.value_range)
    print_table([["kind", "findings"], *Counter(each.kind for each in findings).most_common()])
    click.echo(f"To see them, likeliest first, open {folder.path / files.PAGE}")
