"""`detcli data`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from detcli.cli import options
from detcli.cli.console import print_table
from detcli.errors import UsageError

if TYPE_CHECKING:
    from detcli.config.schema import Config
    from detcli.datasets.dataset import Dataset


@click.group()
def data() -> None:
    """Work with datasets."""


_config = click.option(
    "--config",
    type=options.PATH,
    metavar="FILE|PRESET",
    help="Read the data, and size it, as this config does.",
)


@data.command()
@click.argument("path", type=options.PATH)
@options.images
@_config
@options.as_json
@options.assignments
@options.debug
def check(
    path: Path,
    images: Path | None,
    config: Path | None,
    as_json: bool,
    assignments: tuple[str, ...],
) -> None:
    """Describe a dataset, and name its problems. Exits with 2 if it cannot be used."""
    from detcli.autoconfig.checks import check_flips, check_object_sizes
    from detcli.datasets.checks.consistency import all_classes, check_near_duplicates
    from detcli.datasets.checks.problems import Problems
    from detcli.datasets.reader import DatasetReader

    chosen, problems = _configure(path, images, config, assignments), Problems()
    format, splits = None, {}
    try:
        source = DatasetReader(path, chosen.data, problems)
        format, splits = source.format, source.read_all()
    except UsageError as error:
        if not as_json:
            raise
        problems.fail("unreadable-dataset", path, str(error))
    for dataset in splits.values():
        check_near_duplicates(dataset, problems)
    check_flips(all_classes(splits), chosen.augment, path, problems)
    if config and not problems.has_errors:
        largest = max(splits.values(), key=lambda dataset: dataset.class_counts().sum())
        check_object_sizes(largest, _sized(chosen, largest).model.input_spec, path, problems)

    if as_json:
        report = {
            "format": format,
            "classes": all_classes(splits),
            "splits": {
                name: {"images": len(d), "objects": len(d.objects.boxes)}
                for name, d in splits.items()
            },
            "problems": [problem._asdict() for problem in problems],
        }
        click.echo(json.dumps(report, indent=2))
    else:
        click.echo(f"{path}: {format}\n")
        _print_contents(splits)
        for severity in ("warning", "error"):
            for paragraph in problems.summary(severity, examples=10):
                click.echo(f"\n{severity.title()}: {paragraph}")
        click.echo("\nNo problems." if not list(problems) else "\n--json lists every problem.")
    if problems.has_errors:
        raise UsageError(f"{path} cannot be used until its errors are fixed.")


def _print_contents(splits: "dict[str, Dataset]") -> None:
    import numpy as np

    from detcli.datasets.checks.consistency import all_classes

    datasets = list(splits.values())
    rows: list[list[object]] = [
        ["", *splits, "side in pixels: 5%", "median", "95%"],
        ["images", *map(len, datasets)],
        ["objects", *(len(dataset.objects.boxes) for dataset in datasets)],
        ["with masks", *(dataset.objects.has_mask.sum() for dataset in datasets)],
        ["crowds", *(dataset.objects.crowd.sum() for dataset in datasets)],
    ]
    for name in all_classes(splits):
        groups = [dataset.boxes_of(name) for dataset in datasets]
        sides = np.sqrt(np.concatenate([(boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in groups]))
        spread = (
            np.percentile(sides, [5, 50, 95]).round().astype(int).tolist() if len(sides) else []
        )
        rows.append([f"  {name}", *map(len, groups), *spread])
    print_table([row + [""] * (len(rows[0]) - len(row)) for row in rows])


@data.command()
@click.argument("path", type=options.PATH)
@options.images
@click.option("--split", metavar="NAME", help="Default: the training split.")
@_config
@click.option("--count", type=click.IntRange(1, 100), default=16, show_default=True, help="Images.")
@click.option(
    "--out", type=options.PATH, metavar="FILE|DIR", help="Default: a new folder under runs/."
)
@options.assignments
@options.force
@options.debug
def preview(
    path: Path,
    images: Path | None,
    split: str | None,
    config: Path | None,
    count: int,
    out: Path | None,
    assignments: tuple[str, ...],
    force: bool,
) -> None:
    """Draw the labels on a sheet of images. With --config: as the network sees them in training."""
    from detcli.datasets.splits.build import one_split, training_sets
    from detcli.media.images import write_image
    from detcli.outputs.overwrite_guard import Inputs, claim_file, claim_folder
    from detcli.results.contact_sheet import (
        contact_sheet,
        is_contact_sheet,
        labelled_images,
        network_inputs,
    )
    from detcli.transforms.batches import Batches

    chosen = _configure(path, images, config, assignments)
    data = chosen.data.replace(train_split=split or chosen.data.train_split)
    inputs, file = Inputs.of_data(data, config), None
    if out and out.suffix.lower() in (".png", ".jpg", ".jpeg"):
        claim_file(file := out, is_contact_sheet, inputs, force)
    else:
        folder = claim_folder(out, "preview", ["preview.png"], inputs, force)

    if config:
        dataset, _ = training_sets(data)
        sized = _sized(chosen, dataset)
        batches = Batches(
            dataset, sized.model.input_spec, sized.augment, sized.train, with_masks=True
        )
        pictures = network_inputs(batches, count)
    else:
        pictures = labelled_images(one_split(data), count)
    sheet = contact_sheet(list(pictures))
    if file is None:
        folder.start()
        file = folder.file("preview.png")
    write_image(file, sheet)
    click.echo(file)


@data.command()
@click.argument("path", type=options.PATH)
@click.argument("dest", type=options.PATH)
@click.option("--to", "format", required=True, type=options.WRITABLE_FORMATS)
@options.images
@options.assignments
@options.force
@options.debug
def convert(
    path: Path,
    dest: Path,
    format: str,
    images: Path | None,
    assignments: tuple[str, ...],
    force: bool,
) -> None:
    """Write a repaired copy of a dataset, images and all, in another format."""
    from detcli.datasets.checks.consistency import all_classes
    from detcli.datasets.convert import convert
    from detcli.datasets.formats.registry import WRITERS
    from detcli.datasets.reader import read_dataset
    from detcli.outputs.overwrite_guard import Inputs, claim_folder

    config = _configure(path, images, None, assignments).data
    folder = claim_folder(dest, "dataset", WRITERS[format].FILES, Inputs.of_data(config), force)
    splits = read_dataset(path, config)
    with folder.all_or_nothing():
        convert(splits, WRITERS[format](folder, all_classes(splits)))
    click.echo(dest)


def _sized(config: "Config", dataset: "Dataset") -> "Config":
    """The config with the input and the batch that a training on a CPU would have."""
    from detcli.autoconfig.batch_size import resolve_batch_size
    from detcli.autoconfig.hardware import Hardware
    from detcli.autoconfig.input_size import resolve_input
    from detcli.autoconfig.statistics import DatasetStatistics

    data, cpu = DatasetStatistics.of(dataset), Hardware()
    return resolve_batch_size(resolve_input(config, data, cpu), data, cpu)


def _configure(
    path: Path, images: Path | None, config: Path | None, assignments: tuple[str, ...]
) -> "Config":
    from detcli.config.loader import load_config, with_settings
    from detcli.config.schema import Config

    settings = options.settings_of(assignments, {"data.path": path, "data.images": images})
    if config is None:
        return with_settings(Config(), settings, ["data"])
    loaded = load_config(config)
    if not (chosen := with_settings(loaded, settings)).train.init:
        return chosen
    # The initial model says how images are sized, and reading it takes PyTorch.
    from detcli.training.checkpoint.initial_weights import with_initial_architecture

    return with_initial_architecture(loaded, settings)


@data.command()
@click.argument("dest", type=options.PATH)
@click.option(
    "--count",
    type=click.IntRange(1, 1_000_000),
    default=200,
    show_default=True,
    help="Training images.",
)
@click.option(
    "--size", type=click.IntRange(32, 8192), default=128, show_default=True, help="Their side."
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@options.force
@options.debug
def synth(dest: Path, count: int, size: int, seed: int, force: bool) -> None:
    """Generate a dataset of shapes, with boxes and masks, in COCO format."""
    from detcli.datasets.synth import shape_files, write_shapes
    from detcli.outputs.overwrite_guard import Inputs, claim_folder

    folder = claim_folder(dest, "dataset", shape_files(), Inputs(), force)
    with folder.all_or_nothing():
        write_shapes(folder, count, size, seed)
    click.echo(dest)
