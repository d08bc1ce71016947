"""`detcli data merge`."""

from pathlib import Path

import click

from detcli.cli import options


@click.command()
@click.argument("paths", nargs=-1, required=True, type=options.PATH, metavar="PATH...")
@click.option("--out", type=options.PATH, required=True, metavar="DEST")
@click.option("--to", "format", default="coco", show_default=True, type=options.WRITABLE_FORMATS)
@options.images
@options.assignments
@options.force
@options.debug
def merge(
    paths: tuple[Path, ...],
    out: Path,
    format: str,
    images: Path | None,
    assignments: tuple[str, ...],
    force: bool,
) -> None:
    """Write several datasets as one. For a photo that is in two, the later labels win."""
    from detcli.config.loader import path_settings, with_settings
    from detcli.config.schema import Config
    from detcli.outputs.dataset_copy import copy_datasets

    settings = options.settings_of(assignments, {"data.images": images} | path_settings(paths))
    config = with_settings(Config(), settings, ["data"]).data
    splits = copy_datasets(config, out, format, force, merge=True)
    sizes = ", ".join(f"{len(dataset)} in {name}" for name, dataset in splits.items())
    click.echo(f"Images: {sizes}", err=True)
    click.echo(out)
