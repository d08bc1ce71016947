"""`detcli track`, and the counts that `predict --track` prints too."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from detcli.cli import options
from detcli.cli.console import print_table

if TYPE_CHECKING:
    from detcli.tracking.counts import TrackCounter


@click.command()
@click.argument("predictions", type=options.PATH, metavar="PREDICTIONS.jsonl")
@options.lines
@options.zones
@options.out_folder()
@options.force
def track(
    predictions: Path, lines: tuple[str, ...], zones: tuple[str, ...], out: Path | None, force: bool
) -> None:
    """Follow and count the objects that `predict` found in a video, without running the model."""
    from detcli.tracking.track_predictions import track_predictions
    from detcli.tracking.zones import Regions

    counter, frames, folder = track_predictions(
        predictions, Regions.parse(lines, zones), out, force
    )
    print_counts(counter)
    tracks = counter.objects.total()
    click.echo(f"Tracked {tracks} objects in {frames} frames. The results are in {folder}")


def print_counts(counter: "TrackCounter") -> None:
    if counter.objects:
        print_table([["class", "tracks"], *counter.objects.most_common()])
    for index in range(len(counter.lines)):
        click.echo(f"Line {index + 1}: {counter.crossing_totals(index)}")
    for index, entries in enumerate(counter.entries):
        seconds = counter.seconds_inside[index]
        click.echo(f"Zone {index + 1}: {entries} entries, {seconds:.1f} seconds inside in all")
