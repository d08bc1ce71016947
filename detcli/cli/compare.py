"""`detcli compare`."""

from collections.abc import Sequence
from pathlib import Path

import click

from detcli.cli import options
from detcli.cli.console import print_table
from detcli.runtime.allocator import keep_freed_memory

_PLOT = "comparison.png"


@click.command()
@click.argument("folders", nargs=-1, required=True, type=options.PATH, metavar="RUN_DIR...")
@options.out_folder("For the plot. Default: a new folder under runs/.")
@options.dataset(
    "--data", help="Score every model on these images. A RUN_DIR may then be any MODEL."
)
@options.images
@click.option("--split", metavar="NAME", help="Of --data. Default: the validation split.")
@options.assignments
@options.device
@options.force
def compare(
    folders: tuple[Path, ...],
    out: Path | None,
    data: Path | None,
    images: Path | None,
    split: str | None,
    assignments: tuple[str, ...],
    device: str,
    force: bool,
) -> None:
    """Show runs side by side: their figures, the settings that differ, and their curves."""
    if not data and (images or split or assignments):
        raise click.UsageError("--images, --split and --set are for scoring, so pass --data too.")
    from detcli.config.loader import data_settings
    from detcli.outputs.overwrite_guard import Inputs, claim_folder
    from detcli.runs import comparison
    from detcli.runs.curves import plot_runs

    settings = options.settings_of(assignments, {"data.path": data, "data.images": images})
    # With --data a model needs no run, and then there are no settings or curves to show.
    are_runs = not data or all(folder.is_dir() for folder in folders)
    runs = comparison.open_runs(folders) if are_runs else []
    files = [file for run in runs for file in (run.config, run.metrics)]
    inputs = Inputs.of_data(data_settings(settings), *files)
    folder = claim_folder(out, "compare", [_PLOT], inputs, force)
    if data:
        from detcli.evaluation.compare import compare_models

        keep_freed_memory()
        metrics, differences = compare_models(folders, split, device, settings)
    else:
        comparison.warn_if_validated_apart(runs)
        metrics, differences = comparison.best_figures(runs), []
    table: list[Sequence[object]] = [["", *folders], *comparison.figure_rows(runs, metrics)]
    if differing := comparison.differing_settings(runs):
        table += [[""] * len(table[0]), *differing]
    print_table(table)
    if differences:
        click.echo()
    for each in differences:
        span = " (95% interval {:.3f} to {:.3f})".format(*each.interval) if each.interval else ""
        click.echo(
            f"{folders[each.leader]} leads {folders[each.other]} by {each.lead:.3f} "
            f"{each.iou_type} AP{span}: {'beyond' if each.is_significant else 'within'} noise."
        )
    if runs:
        folder.start()
        plot_runs({str(run.path): run.read_metrics() for run in runs}, folder.file(_PLOT))
        click.echo(f"\nThe curves are in {folder.path / _PLOT}")
