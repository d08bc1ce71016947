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
@options.out_folder("Default: a new folder under runs/.")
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
    from detcli.labelling.audit import audit_dataset

    settings = options.settings_of(assignments, {"data.path": path, "data.images": images})
    keep_freed_memory()
    findings, page = audit_dataset(model, split, device, settings, out, force)
    print_table([["kind", "findings"], *Counter(each.kind for each in findings).most_common()])
    click.echo(f"To see them, likeliest first, open {page}")
