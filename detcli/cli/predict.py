"""`detcli predict`."""

from pathlib import Path

import click

from detcli.cli import options
from detcli.cli.allocator import keep_freed_memory
from detcli.cli.console import print_table
from detcli.errors import DetcliError
from detcli.files import output_folder, refuse_to_overwrite


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@options.model
@click.option("--out", type=options.PATH, metavar="DIR", help="Default: a new folder under runs/.")
@click.option(
    "--score",
    type=click.FloatRange(0, 1),
    metavar="T",
    help="The score threshold. Default: the model's own.",
)
@click.option("--no-draw", is_flag=True, help="Write no pictures.")
@options.assignments
@options.device
@options.force
@options.debug
def predict(
    sources: tuple[str, ...],
    model: Path | None,
    out: Path | None,
    score: float | None,
    no_draw: bool,
    assignments: tuple[str, ...],
    device: str,
    force: bool,
) -> None:
    """Find objects in images. A SOURCE is a file, a folder or a glob."""
    from detcli.config.loader import with_settings
    from detcli.config.schema import Config
    from detcli.inference.sources import find_sources
    from detcli.results.runs import find_model

    settings = options.settings_of(assignments, {"predict.score": score})
    data = with_settings(
        Config(), {k: v for k, v in settings.items() if k.startswith("data.")}
    ).data
    found = find_sources(sources)
    file = find_model(model)
    if out:
        refuse_to_overwrite(out, force)

    from detcli.inference.detector import open_model
    from detcli.inference.job import run_job

    keep_freed_memory()
    detector, card = open_model(file, device, settings)
    folder = output_folder(out, "predict", force)
    tally = run_job(detector, card, found, folder, data.max_pixels, draw=not no_draw)
    if tally.objects:
        print_table([["class", "objects"], *tally.objects.most_common()])
    click.echo(
        f"{tally.objects.total()} objects in {tally.images} images. The results are in {folder}"
    )
    if tally.failures:
        raise DetcliError(
            f"{tally.failures} of the inputs could not be read; they are named above."
        )
