"""`detcli bench`."""

import json
from pathlib import Path
from typing import Any

import click

from detcli.cli import options
from detcli.cli.console import print_table, show_logs
from detcli.errors import DetcliError
from detcli.runtime.allocator import keep_freed_memory


@click.command()
@click.option(
    "--model",
    "models",
    type=options.PATH,
    multiple=True,
    metavar="MODEL",
    help="May be repeated. Default: the newest under runs/.",
)
@options.dataset("--data", help="Time the models on these images, and give their AP.")
@options.images
@click.option("--split", metavar="NAME", help="Of --data. Default: the validation split.")
@options.as_json
@options.assignments
@options.device
@options.debug
def bench(
    models: tuple[Path, ...],
    data: Path | None,
    images: Path | None,
    split: str | None,
    as_json: bool,
    assignments: tuple[str, ...],
    device: str,
) -> None:
    """Measure models on this machine: speed, memory, size and accuracy."""
    if not data and (images or split):
        raise click.UsageError("--images and --split are for --data, so pass that too.")
    from detcli.config.loader import data_settings
    from detcli.datasets.splits.build import evaluation_set
    from detcli.evaluation.benchmark import MADE_UP_SIZE
    from detcli.inference.locate_model import locate_model

    settings = options.settings_of(assignments, {"data.path": data, "data.images": images})
    files = [locate_model(model) for model in models or [None]]
    dataset = evaluation_set(data_settings(settings), split, as_in_training=False) if data else None
    if dataset is None:
        size = "{1}x{0}".format(*MADE_UP_SIZE)
        click.echo(f"Timing on a made-up image of {size}. For your own, pass --data.", err=True)
    results = [
        {"model": str(name), **_measured_apart(file, device, settings, dataset)}
        for name, file in zip(models or files, files, strict=True)
    ]
    if as_json:
        click.echo(json.dumps({"models": results}, indent=2))
    else:
        _print_results(results)


def _measured_apart(file: Path, *arguments: Any) -> dict[str, Any]:
    """In a new process, so that no model is charged with another's libraries and memory."""
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    click.echo(f"Measuring {file}", err=True)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        try:
            return pool.submit(_measured, file, *arguments).result()
        except BrokenProcessPool as error:
            cause = "Memory may have run out; set a lower predict.batch_size."
            raise DetcliError(f"The process that ran {file} was ended. {cause}") from error


def _measured(*arguments: Any) -> dict[str, Any]:
    from detcli.evaluation.benchmark import benchmark

    keep_freed_memory()
    with show_logs():
        return benchmark(*arguments)


def _print_results(results: list[dict[str, Any]]) -> None:
    rows: list[list[object]] = [["", *(result["model"] for result in results)]]
    for stage in results[0]["milliseconds"]:
        times = (result["milliseconds"][stage] for result in results)
        cells = (f"{each['median']:.1f} ({each['p95']:.1f})" for each in times)
        rows.append([f"{stage}, ms: median (p95)", *cells])
    for title, key in [
        ("images a second, in batches", "images_per_second"),
        ("memory, MB", "memory_mb"),
        ("file, MB", "file_mb"),
    ]:
        rows.append([title, *(f"{result[key]:.1f}" for result in results)])
    for kind in ("bbox", "segm"):
        if any(kind in result for result in results):
            rows.append([f"{kind} AP", *(result.get(kind, {}).get("AP") for result in results)])
    print_table(rows)
