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
    from detcli.datasets.checks.consistency import all_classes, check_across_splits, check_class_map
    from detcli.datasets.checks.problems import Problems
    from detcli.datasets.convert import convert
    from detcli.datasets.formats.registry import WRITERS
    from detcli.datasets.merging import JoinedReader
    from detcli.outputs.overwrite_guard import Inputs, claim_folder

    settings = options.settings_of(assignments, {"data.images": images} | path_settings(paths))
    config = with_settings(Config(), settings, ["data"]).data
    folder = claim_folder(out, "dataset", WRITERS[format].FILES, Inputs.of_data(config), force)
    source = JoinedReader(config, problems := Problems(), to_validate=False)
    check_class_map(source.written_names, config, source.path, problems)
    check_across_splits(source.joined, out, problems)
    problems.report()
    with folder.all_or_nothing():
        convert(source.joined, WRITERS[format](folder, all_classes(source.joined)))
    sizes = ", ".join(f"{len(part)} in {name}" for name, part in source.joined.items())
    click.echo(f"Images: {sizes}", err=True)
    click.echo(out)
