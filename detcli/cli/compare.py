"""`detcli compare`."""

from pathlib import Path

import click

from detcli.cli import options
from detcli.cli.console import print_table
from detcli.files import output_folder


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
    from detcli.results.comparison import differing_settings, figure_rows, open_runs
    from detcli.results.curves import plot_runs

    runs = open_runs(folders)
    plot = output_folder(out, "compare", force) / "comparison.png"
    gap = [""] * (len(runs) + 1)
    print_table([["", *folders], *figure_rows(runs), gap, *differing_settings(runs)])
    plot_runs({str(run.path): run.read_metrics() for run in runs}, plot)
    click.echo(f"\nThe curves are in {plot}")
