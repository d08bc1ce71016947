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
    from detcli.config.loader import with_settings
    from detcli.config.schema import Config
    from detcli.datasets.reader import read_dataset
    from detcli.labelling import outline as outlining
    from detcli.models.devices import choose_device
    from detcli.models.hub.sam import SamSegmenter
    from detcli.outputs.overwrite_guard import Inputs, claim_folder

    settings = options.settings_of(assignments, {"data.path": path, "data.images": images})
    config = with_settings(Config(), settings, ["data", "predict"])
    folder = claim_folder(dest, "dataset", outlining.FILES, Inputs.of_data(config.data), force)
    splits, name = read_dataset(path, config.data), config.predict.outline_model
    outlining.check_has_bare_boxes(splits, path)

    keep_freed_memory()
    summary = outlining.outline(splits, SamSegmenter(name, choose_device(device)), name, folder)
    click.echo(
        f"Outlined {summary.objects} objects. The masks are model-labelled: look at the "
        f"{summary.unsure} in {dest / outlining.UNSURE_FILE} first.",
        err=True,
    )
    click.echo(dest)
