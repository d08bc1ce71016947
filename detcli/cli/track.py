"""`detcli track`, and the counts that `predict --track` prints too."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from detcli.cli import options
from detcli.cli.console import print_table
from detcli.errors import DetcliError, Interrupted

if TYPE_CHECKING:
    from detcli.tracking.counts import TrackCounter


@click.command()
@click.argument("predictions", type=options.PATH, metavar="PREDICTIONS.jsonl")
@options.lines
@options.zones
@options.interval
@options.pixel_size("A pixel's side, such as 2cm, for distance and speed in a view from above.")
@options.switch("--draw", "Draw the video again, with these tracks and counts.")
@options.out_folder()
@options.force
def track(
    predictions: Path,
    lines: tuple[str, ...],
    zones: tuple[str, ...],
    interval: float | None,
    pixel_size: str | None,
    draw: bool,
    out: Path | None,
    force: bool,
) -> None:
    """Follow and count the objects that `predict` found in a video, without running the model."""
    from detcli.media.pixel_size import PixelSize
    from detcli.tracking.counts import CountOptions
    from detcli.tracking.regions import parse_regions
    from detcli.tracking.track_predictions import track_predictions

    scale = None if pixel_size is None else PixelSize.parse(pixel_size)
    counting = CountOptions(parse_regions(lines, zones), interval, scale)
    result = track_predictions(predictions, counting, draw, out, force)
    print_counts(result.counter)
    total = f"Tracked {result.counter.objects.total()} objects in {result.frames} frames"
    click.echo(f"{total}. The results are in {result.folder}")
    if result.was_stopped:
        raise Interrupted("Stopped. The tables are whole, but the drawing is not.")
    if result.failed:
        raise DetcliError(f"{len(result.failed)} of the videos failed; they are named above.")


def print_counts(counter: "TrackCounter") -> None:
    if counter.objects:
        print_table([["class", "tracks"], *counter.objects.most_common()])
    for region in counter.regions:
        text = f"{region.kind.title()} {region.label}: {region.describe(counter.totals)}"
        if region.kind == "zone":
            text += f", {counter.seconds_inside[region]:.1f} seconds inside in all"
        click.echo(text)
    if counter.turns:
        turns = [
            [f"{a.title} to {b.title}", total] for (a, b), total in counter.turns.most_common()
        ]
        print_table([["turn", "tracks"], *turns])
