"""`detcli predict`."""

import math
import os
import shlex
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from detcli.cli import options
from detcli.cli.console import print_table
from detcli.cli.track import print_counts
from detcli.errors import DetcliError, Interrupted, UsageError
from detcli.runtime.allocator import keep_freed_memory
from detcli.runtime.signals import stop_requests

if TYPE_CHECKING:
    from detcli.inference.job import Summary
    from detcli.tracking.counts import Tally

SECONDS = click.FloatRange(0)
_LARGEST_CROP = 2048


def _crop_side(context: click.Context, option: click.Parameter, text: Any) -> Any:
    if text in (None, "native"):
        return text
    return click.IntRange(1, _LARGEST_CROP).convert(text, option, context)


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
@click.option(
    "--class",
    "classes",
    multiple=True,
    metavar="NAME",
    help="Keep only this class. May be repeated.",
)
@options.tile
@options.refine
@click.option("--every", type=click.IntRange(1), default=1, metavar="N", help="Use one frame in N.")
@click.option("--start", type=SECONDS, default=0.0, metavar="S", help="Start a video at S seconds.")
@click.option("--end", type=SECONDS, metavar="S", help="End a video or a stream at S seconds.")
@click.option(
    "--track", is_flag=True, help="Follow each object through a video, and count it once."
)
@options.lines
@options.zones
@click.option(
    "--pixel-size",
    metavar="LENGTH",
    help="A pixel's side, such as 0.5um, to measure in real units.",
)
@click.option("--no-draw", is_flag=True, help="Write no pictures.")
@click.option("--no-captions", is_flag=True, help="Draw no names or scores.")
@click.option(
    "--colour-by",
    type=click.Choice(["class", "object"]),
    help="What a colour stands for. Default: class, or with tracking object.",
)
@click.option(
    "--crops",
    callback=_crop_side,
    metavar="SIZE|native",
    help="Also save each object: SIZE pixels square, or at its own size.",
)
@click.option("--crop-aspect", is_flag=True, help="Keep proportions: SIZE is the longer side.")
@click.option(
    "--crop-margin",
    type=click.FloatRange(0, 10),
    default=0.0,
    metavar="SHARE",
    help="Add this share of the box on each side of a crop.",
)
@click.option("--crop-mask", is_flag=True, help="Make a crop transparent outside its mask.")
@click.option(
    "--dataset", type=options.WRITABLE_FORMATS, help="Also write the results as a dataset."
)
@click.option("--polygons", is_flag=True, help="In --dataset, write masks as polygons to edit.")
@click.option(
    "--coco-results",
    type=options.PATH,
    metavar="FILE",
    help="Also write results.json, with the ids of this COCO file.",
)
@options.assignments
@options.device
@options.force
@options.debug
def predict(
    sources: tuple[str, ...],
    model: Path | None,
    out: Path | None,
    score: float | None,
    classes: tuple[str, ...],
    tile: int | None,
    refine: bool,
    every: int,
    start: float,
    end: float | None,
    track: bool,
    lines: tuple[str, ...],
    zones: tuple[str, ...],
    pixel_size: str | None,
    no_draw: bool,
    no_captions: bool,
    colour_by: str | None,
    crops: int | Literal["native"] | None,
    crop_aspect: bool,
    crop_margin: float,
    crop_mask: bool,
    dataset: str | None,
    polygons: bool,
    coco_results: Path | None,
    assignments: tuple[str, ...],
    device: str,
    force: bool,
) -> None:
    """Find objects.

    A SOURCE is an image, a video, a folder, a glob, or - for paths on stdin. It may also be a
    stream's URL, or a camera's number.
    """
    if polygons and not dataset:
        raise click.UsageError("--polygons is for --dataset. Add that, as in --dataset labelme.")
    if (crop_aspect or crop_margin or crop_mask) and not crops:
        raise click.UsageError("The --crop- options are for --crops. Add that, as in --crops 128.")
    if not start < (end := math.inf if end is None else end):
        raise click.UsageError("--end must be later than --start.")
    from detcli.cli.predict_outputs import WantedOutputs
    from detcli.config.loader import data_settings
    from detcli.inference.job import run_job
    from detcli.inference.load_pipeline import load_pipeline
    from detcli.inference.sources.files import LiveSource, find_sources, frames_of, live_frames
    from detcli.media.video import FrameRange
    from detcli.outputs.overwrite_guard import Inputs, claim_folder
    from detcli.results.measurements import PixelSize
    from detcli.results.sinks.coco_results import CocoIds
    from detcli.results.sinks.crops import CropShape
    from detcli.results.sinks.pictures import Style
    from detcli.tracking.counts import Tally
    from detcli.tracking.online import Tracking
    from detcli.tracking.zones import Line, Zone

    flags = {
        "predict.score": score,
        "predict.classes": classes or None,
        "predict.tile": tile,
        "predict.refine": refine or None,
    }
    settings, excerpt = options.settings_of(assignments, flags), FrameRange(every, start, end)
    max_pixels = data_settings(settings).max_pixels
    shapes = list(map(Line.parse, lines)), list(map(Zone.parse, zones))
    track = track or any(shapes)
    by_object = colour_by == "object" if colour_by else track
    crop_side = None if crops == "native" else crops
    wanted = WantedOutputs(
        pictures=None if no_draw else Style(by_object, captions=not no_captions),
        crops=CropShape(crop_side, crop_aspect, crop_margin, crop_mask) if crops else None,
        pixel_size=None if pixel_size is None else PixelSize.parse(pixel_size),
        dataset=dataset,
        polygons=polygons,
        coco_results=coco_results is not None,
    )

    found = find_sources(sources)
    live, files = (found, []) if isinstance(found, LiveSource) else (None, found)
    if (track or excerpt != FrameRange()) and not (live or any(file.is_video for file in files)):
        raise UsageError("Tracking, --every, --start and --end are for videos. Name one.")
    if live and coco_results:
        raise UsageError("--coco-results is for the photos of a COCO file. Name those.")
    model_file, paths = _locate(model, sources), [source.path for source in files]
    inputs = Inputs(
        files=[model_file, *filter(None, [coco_results])],
        folders=[Path(word) for word in sources if os.path.isdir(word)],
        photos=list(filter(os.path.isfile, paths)),
    )
    writes = [
        *wanted.files([live] if live else files),
        *(Tally.files_for(*shapes) if track else ()),
    ]
    folder = claim_folder(out, "predict", writes, inputs, force)

    keep_freed_memory()
    pipeline = load_pipeline(model_file, device, settings)
    card = pipeline.card
    if crop_mask and not (card.model.may_learn_masks or card.predict.refine):
        raise UsageError("--crop-mask needs masks, and this model gives boxes. Add --refine.")
    ids = CocoIds.read(coco_results, paths, card.classes) if coco_results else None
    # A request to stop waits until every file has been finished.
    with stop_requests() as stop, ExitStack() as held:
        folder.start()
        tally = held.enter_context(closing(Tally(folder, *shapes))) if track else None
        tracking = Tracking(tally, card.classes) if tally else None
        opened = wanted.open(folder, card, ids, tracking.draw_counts if tracking else None)
        outputs = [held.enter_context(closing(output)) for output in opened]
        if live:
            frames = held.enter_context(closing(live_frames(live, max_pixels, excerpt, stop)))
        else:
            value_range, threads = card.model.input.value_range, pipeline.backend.feeding_threads
            frames = frames_of(files, max_pixels, value_range, threads, excerpt)
        summary = run_job(pipeline, frames, outputs, stop, tracking, is_live=bool(live))

    _print_summary(summary, tally, card.predict.threshold, folder.path)
    if stop.is_set():
        raise Interrupted(f"Stopped. The results of {summary.inputs} are in {folder.path}")
    if summary.failed:
        raise DetcliError(f"{len(summary.failed)} of the inputs failed; they are named above.")


def _print_summary(
    summary: "Summary", tally: "Tally | None", threshold: float, folder: Path
) -> None:
    if tally:
        print_counts(tally)
        total = f"Tracked {tally.objects.total()} objects"
    else:
        # In a video, one object is detected again in every frame.
        noun = "detections" if summary.frames else "objects"
        if summary.objects:
            print_table([["class", noun], *summary.objects.most_common()])
        total = f"{summary.objects.total()} {noun}"
    click.echo(
        f"{total} in {summary.inputs}, at scores above {threshold:.3g}. The results are in {folder}"
    )
    if summary.frames and summary.objects and not tally:
        command = shlex.join(["detcli", "track", str(folder / "predictions.jsonl")])
        click.echo(f"To count each object once, run: {command}", err=True)


def _locate(model: Path | None, sources: tuple[str, ...]) -> Path:
    from detcli.inference.locate_model import locate_model

    try:
        return locate_model(model)
    except UsageError as error:
        if model is None:
            error.add_note(_first_command(sources))
        raise


def _first_command(sources: tuple[str, ...]) -> str:
    """What someone who has no model yet can type."""
    from detcli.config.hub import FIRST_DETECTOR
    from detcli.media.streams import redact_url
    from detcli.models.hub.transformers_loader import INSTALL, has_extra

    command = shlex.join(
        ["detcli", "predict", *map(redact_url, sources), "--model", FIRST_DETECTOR]
    )
    install = [] if has_extra() else [f"  {INSTALL}  # in detcli's clone"]
    return "\n".join(["To find everyday objects with no training, run:", *install, f"  {command}"])
