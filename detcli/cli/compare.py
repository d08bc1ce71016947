"""`detcli compare`."""

from collections.abc import Sequence
from pathlib import Path

import click

from detcli.cli import options
from detcli.cli.console import print_table

_PLOT = "comparison.png"


@click.command()
@click.argument("folders", nargs=-1, required=True, type=options.PATH, metavar="RUN_DIR...")
@click.option(
    "--out",
    type=options.PATH,
    metavar="DIR",
    help="For the plot. Default: a new folder under runs/.",
)
@options.force
@options.debug
def compare(folders: tuple[Path, ...], out: Path | None, force: bool) -> None:
    """Show runs side by side: their figures, the settings that differ, and their curves."""
    from detcli.outputs.claims import Inputs, claim_folder
    from detcli.runs.comparison import differing_settings, figure_rows, open_runs
    from detcli.runs.curves import plot_runs

    runs = open_runs(folders)
    inputs = Inputs(files=[file for run in runs for file in (run.config, run.metrics)])
    folder = claim_folder(out, "compare", [_PLOT], inputs, force)
    gap = [""] * (len(runs) + 1)
    table: list[Sequence[object]] = [
        ["", *folders],
        *figure_rows(runs),
        gap,
        *differing_settings(runs),
    ]
    folder.start()
    plot_runs({str(run.path): run.read_metrics() for run in runs}, plot := folder.file(_PLOT))
    print_table(table)
    click.echo(f"\nThe curves are in {plot}")
