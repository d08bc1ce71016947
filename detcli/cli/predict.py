"""`detcli predict`."""

import os
import shlex
from contextlib import ExitStack
from pathlib import Path

import click

from detcli.cli import options
from detcli.cli.allocator import keep_freed_memory
from detcli.cli.console import print_table
from detcli.errors import DetcliError, Interrupted, UsageError
from detcli.signals import stop_requests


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
@click.option("--no-draw", is_flag=True, help="Write no pictures.")
@click.option(
    "--crops",
    type=click.IntRange(1, 2048),
    metavar="SIZE",
    help="Also save each object, SIZE pixels square.",
)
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
    no_draw: bool,
    crops: int | None,
    dataset: str | None,
    polygons: bool,
    coco_results: Path | None,
    assignments: tuple[str, ...],
    device: str,
    force: bool,
) -> None:
    """Find objects. A SOURCE is an image, a video, a folder, a glob, or - for paths on stdin."""
    if polygons and not dataset:
        raise click.UsageError("--polygons is for --dataset. Add that, as in --dataset labelme.")
    from detcli.config.loader import data_settings
    from detcli.inference.locate import locate_model
    from detcli.inference.sources import find_sources, frames_of
    from detcli.outputs.claims import Inputs, claim_folder

    flags = {
        "predict.score": score,
        "predict.classes": classes or None,
        "predict.tile": tile,
        "predict.refine": refine or None,
    }
    settings, files = options.settings_of(assignments, flags), find_sources(sources)
    max_pixels = data_settings(settings).max_pixels
    try:
        model_file = locate_model(model)
    except UsageError as error:
        if model is None:
            error.add_note(_first_command(sources))
        raise

    from detcli.inference.crops import Crops
    from detcli.inference.job import run_job
    from detcli.inference.loading import open_pipeline
    from detcli.labelling.review import Review
    from detcli.results.coco_results import CocoIds, CocoResults
    from detcli.results.spreadsheets import Spreadsheets
    from detcli.results.writers import AsDataset, Output, Pictures, PredictionLines

    paths = [source.path for source in files]
    writes = [
        PredictionLines.FILE,
        *Spreadsheets.FILES,
        Review.FILE,
        *([] if no_draw else [Pictures.file_for(s.name, s.is_video) for s in files]),
        *([Crops.FILES] if crops else []),
        *(AsDataset.files_for(dataset) if dataset else []),
        *([CocoResults.FILE] if coco_results else []),
    ]
    inputs = Inputs(
        files=[model_file, *filter(None, [coco_results])],
        folders=[Path(word) for word in sources if os.path.isdir(word)],
        photos=list(filter(os.path.isfile, paths)),
    )
    folder = claim_folder(out, "predict", writes, inputs, force)

    keep_freed_memory()
    pipeline = open_pipeline(model_file, device, settings)
    names = pipeline.card.classes
    ids = CocoIds.read(coco_results, paths, names) if coco_results else None
    # A request to stop waits until every file has been finished.
    with stop_requests() as stop, ExitStack() as held:
        folder.start()
        outputs: list[Output] = [
            PredictionLines(folder, names),
            Spreadsheets(folder, names),
            Review(folder, pipeline.card.predict.thresholds(names)),
            *([] if no_draw else [Pictures(folder, names)]),
            *([Crops(folder, names, crops)] if crops else []),
            *([AsDataset(folder, names, dataset, polygons)] if dataset else []),
            *([CocoResults(folder, names, ids)] if ids else []),
        ]
        for output in outputs:
            held.callback(output.close)
        value_range = pipeline.card.model.input.value_range
        frames = frames_of(files, max_pixels, value_range, pipeline.backend.feeding_threads)
        summary = run_job(pipeline, frames, outputs, stop)
    if stop.is_set():
        raise Interrupted(f"Stopped. The results of {summary.images} images are in {folder.path}")

    if summary.objects:
        print_table([["class", "objects"], *summary.objects.most_common()])
    click.echo(
        f"{summary.objects.total()} objects in {summary.images} images, at scores above "
        f"{pipeline.card.predict.threshold:.3g}. The results are in {folder.path}"
    )
    if summary.failed:
        raise DetcliError(f"{len(summary.failed)} of the inputs failed; they are named above.")


def _first_command(sources: tuple[str, ...]) -> str:
    """What someone who has no model yet can type."""
    from detcli.config.hub import FIRST_DETECTOR
    from detcli.models.hub.library import INSTALL, has_extra

    command = shlex.join(["detcli", "predict", *sources, "--model", FIRST_DETECTOR])
    install = [] if has_extra() else [f"  {INSTALL}  # in detcli's clone"]
    return "\n".join(["To find everyday objects with no training, run:", *install, f"  {command}"])
