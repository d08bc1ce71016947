"""`detcli data`."""

from pathlib import Path

import click

from detcli.cli import options
from detcli.files import output_folder


@click.group()
def data() -> None:
    """Work with datasets."""


@data.command()
@click.argument("dest", type=options.PATH)
@click.option(
    "--count", type=click.IntRange(1), default=200, show_default=True, help="Training images."
)
@click.option(
    "--size", type=click.IntRange(32, 8192), default=128, show_default=True, help="Their side."
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@options.force
@options.debug
def synth(dest: Path, count: int, size: int, seed: int, force: bool) -> None:
    """Generate a dataset of shapes, with boxes and masks, in COCO format."""
    from detcli.data.synth import write_shapes

    write_shapes(output_folder(dest, "shapes", force), count, size, seed)
    click.echo(dest)
