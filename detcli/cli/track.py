"""`detcli track`, and the counts that `predict --track` prints too."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from detcli.cli import options
from detcli.cli.console import print_table

if TYPE_CHECKING:
    from detcli.tracking.counts import Tally


@click.command()
@click.argument("predictions", type=options.PATH, metavar="PREDICTIONS.jsonl")
@options.lines
@options.zones
@click.option("--out", type=options.PATH, metavar="DIR", help="Default: a new folder under runs/.")
@options.force
@options.debug
def track(
    predictions: Path, lines: tuple[str, ...], zones: tuple[str, ...], out: Path | None, force: bool
) -> None:
    """Follow and count the objects that `predict` found in a video, without running the model."""
    from detcli.outputs.overwrite_guard import Inputs, claim_folder
    from detcli.results.sinks.writers import PredictionLines
    from detcli.runtime.allocator import collector_paused
    from detcli.tracking.counts import Tally
    from detcli.tracking.saved import read_saved, tracked_lines
    from detcli.tracking.zones import Line, Zone

    shapes = list(map(Line.parse, lines)), list(map(Zone.parse, zones))
    if predictions.is_dir():
        predictions /= PredictionLines.FILE
    writes = [PredictionLines.FILE, *Tally.files_for(*shapes)]
    folder = claim_folder(out, "track", writes, Inputs([predictions]), force)
    with collector_paused():
        saved = read_saved(predictions)
        folder.start()
        with (
            closing(Tally(folder, *shapes)) as tally,
            folder.open_text(PredictionLines.FILE) as file,
        ):
            file.writelines(tracked_lines(saved, tally))
    print_counts(tally)
    click.echo(
        f"Tracked {tally.objects.total()} objects in {saved.frame_count} frames. The results are "
        f"in {folder.path}"
    )


def print_counts(tally: "Tally") -> None:
    if tally.objects:
        print_table([["class", "tracks"], *tally.objects.most_common()])
    for number, crossings in enumerate(tally.crossings, start=1):
        counts = ", ".join(f"{total} {way}" for way, total in crossings.items())
        click.echo(f"Line {number}: {counts}")
    for index, entries in enumerate(tally.entries):
        seconds = tally.seconds_inside[index]
        click.echo(f"Zone {index + 1}: {entries} entries, {seconds:.1f} seconds inside in all")
