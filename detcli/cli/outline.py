"""`detcli data outline`."""

from pathlib import Path

import click

from detcli.cli import options
from detcli.runtime.allocator import keep_freed_memory


@click.command()
@click.argument("path", type=options.PATH)
@click.argument("dest", type=options.PATH)
@options.images
@options.assignments
@options.device
@options.force
@options.debug
def outline(
    path: Path,
    dest: Path,
    images: Path | None,
    assignments: tuple[str, ...],
    device: str,
    force: bool,
) -> None:
    """Write a COCO copy of a dataset in which each box has a mask, drawn by SAM 2."""
    from detcli.labelling.outline import UNSURE_FILE, outline_dataset

    settings = options.settings_of(assignments, {"data.path": path, "data.images": images})
    keep_freed_memory()
    objects, unsure = outline_dataset(path, dest, device, settings, force)
    click.echo(
        f"Outlined {objects} objects. The masks are model-labelled: look at the "
        f"{unsure} in {dest / UNSURE_FILE} first.",
        err=True,
    )
    click.echo(dest)
