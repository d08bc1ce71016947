"""Folders that detcli 0.1 wrote have no record of their files, so those are told by content.

Each rule errs towards leaving a file alone: a refusal can be mended, and a deletion cannot.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import yaml
from PIL import Image

from detcli.datasets.folder import is_image, walk
from detcli.datasets.problems import MALFORMED
from detcli.errors import UsageError
from detcli.files import Kind
from detcli.parsing import read_json, read_text, read_yaml
from detcli.results.contact_sheet import is_contact_sheet
from detcli.runs.folder import RUN_FILES, RunFolder

# A label file that is this much newer than the rest of its output has been corrected by hand.
_EDITED_AFTER_SECONDS = 300

Files = Iterator[Path]


def unrecorded_files(folder: Path, kind: Kind, sources: Sequence[Path]) -> list[str]:
    """The files in `folder` that this kind of command wrote. `sources` are its input datasets."""
    rules: dict[Kind, list[Callable[[Path], Files]]] = {
        "train": [_run, _generated_data],
        "predict": [_predictions],
        "eval": [_report],
        "compare": [_comparison],
        "preview": [_preview],
        "dataset": [_shapes, _coco, _voc, _labelme, lambda folder: _yolo(folder, sources)],
    }
    names = []
    for rule in rules.get(kind, ()):
        try:
            names += [file.relative_to(folder).as_posix() for file in rule(folder)]
        except (OSError, UsageError, *MALFORMED):
            continue  # A file that the rule expects is missing or different, so it does not apply.
    return names


def _starts_with(file: Path, start: str) -> bool:
    with file.open(encoding="utf-8") as stream:
        return stream.read(len(start)) == start


def _run(folder: Path) -> Files:
    if "detcli" in read_json(RunFolder(folder).record)["starts"][0]["versions"]:
        yield from (folder / name for name in RUN_FILES)
        yield from folder.glob("tensorboard/events.out.tfevents.*")


def _generated_data(folder: Path) -> Files:
    data = read_yaml(RunFolder(folder).config)["data"]
    if any(_run(folder)) and data["generate"] and data["path"] == "data":
        yield from _shapes(folder / "data")


def _predictions(folder: Path) -> Files:
    lines = folder / "predictions.jsonl"
    if not _starts_with(folder / "images.csv", "\ufeffimage,frame,width,"):
        return
    yield from (lines, folder / "images.csv", folder / "objects.csv")
    # What follows the last line break is nothing, or a line that a kill cut short.
    stems = {Path(json.loads(line)["image"]).stem for line in read_text(lines).split("\n")[:-1]}
    for file in (*folder.glob("images/**/*.jpg"), *folder.glob("videos/**/*.mp4")):
        if file.stem in stems or re.sub(r"-\d+$", "", file.stem) in stems:
            yield file
    yield from (f for f in folder.glob("crops/[0-9]*-*/**/*.png") if re.search(r"-\d+$", f.stem))
    finished = lines.stat().st_mtime + _EDITED_AFTER_SECONDS
    results, dataset = folder / "results.json", folder / "dataset"
    if results.is_file() and (
        _starts_with(results, '[\n{"image_id"') or results.stat().st_size < 5
    ):
        yield results
    for name in unrecorded_files(dataset, "dataset", ()):
        if (dataset / name).stat().st_mtime < finished:
            yield dataset / name


def _report(folder: Path) -> Files:
    if read_json(folder / "metrics.json").keys() >= {"bbox", "max_detections", "errors"}:
        yield folder / "metrics.json"
        if '<table id="headline">' in read_text(folder / "report.html"):
            yield folder / "report.html"


def _comparison(folder: Path) -> Files:
    with Image.open(folder / "comparison.png") as plot:
        if plot.size == (1100, 400) and plot.info["Software"].startswith("Matplotlib"):
            yield folder / "comparison.png"


def _preview(folder: Path) -> Files:
    if is_contact_sheet(folder / "preview.png"):
        yield folder / "preview.png"


def _coco_split(file: Path) -> Files:
    yield file
    yield from (file.parent / image["file_name"] for image in read_json(file)["images"])


def _shapes(folder: Path) -> Files:
    for split in ("train", "val"):
        file = folder / split / "annotations.json"
        if _starts_with(file, f'{{"images": [{{"id": 1, "file_name": "{split}-0001.png", "width"'):
            yield from _coco_split(file)
            yield from folder.glob(f"{split}/{split}-[0-9][0-9][0-9][0-9].png")


def _coco(folder: Path) -> Files:
    for file in folder.glob("*/annotations.json"):
        if re.match(r'\{"info": \{\}, "categories": \[.*\],\n"images": \[\n', read_text(file)):
            yield from _coco_split(file)


def _voc(folder: Path) -> Files:
    if not all(line.endswith(":::") for line in read_text(folder / "labelmap.txt").splitlines()):
        return
    start = re.compile(r"<annotation>\n  <filename>.*</filename>\n  <size>\n")
    own = {f.stem: f for f in folder.glob("Annotations/*.xml") if start.match(read_text(f))}
    if own:
        yield from (*own.values(), folder / "labelmap.txt", *folder.glob("ImageSets/Main/*.txt"))
        yield from (file for file in folder.glob("JPEGImages/*") if file.stem in own)


def _labelme(folder: Path) -> Files:
    """LabelMe itself saves a file over many lines, so one that has been corrected is left out."""
    start = '{"version": "5.4.0", "flags": {}, "shapes": ['
    for file in folder.glob("*/*.json"):
        if _starts_with(file, start):
            yield from (file, file.parent / read_json(file)["imagePath"], folder / "labels.txt")


def _yolo(folder: Path, sources: Sequence[Path]) -> Files:
    """People lay out YOLO sets in just the same way, so the layout alone is not enough."""
    text = read_text(folder / "data.yaml")
    names = dict(enumerate(read_yaml(folder / "data.yaml")["names"].values()))
    splits = dict(re.findall(r"^(\w+): (images/\w+)$", text, re.MULTILINE))
    if text != yaml.safe_dump({**splits, "names": names}, sort_keys=False, allow_unicode=True):
        return
    labels = {
        photo: folder / "labels" / photo.parent.name / f"{photo.stem}.txt"
        for photo in folder.glob("images/*/*")
        if is_image(photo.name)
    }
    labels = {photo: file for photo, file in labels.items() if file.is_file()}
    values = {value for file in labels.values() for value in read_text(file).split()}
    if any(value != f"{float(value):.10g}" for value in values):
        return
    # Other tools write six decimals or all seventeen, and none calls a split `all`.
    has_own_spelling = "all" in splits or any(len(value) > len("0.123456") for value in values)
    originals = {
        (Path(file).name, os.path.getsize(file))  # noqa: PTH202
        for source in sources
        for file in filter(os.path.isfile, walk(source))
    }
    is_copy = all((photo.name, photo.stat().st_size) in originals for photo in labels)
    if labels and (has_own_spelling or is_copy):
        yield from (folder / "data.yaml", *labels, *labels.values())
