"""Label Studio's shapes of export, brought to one: for each image, the regions drawn on it.

In its JSON an annotation has a list of results, and those with one id are one region. JSON-MIN has
an entry for each annotation, with a list for each tool, and no ids.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from detcli.datasets.checks.problems import Problems, parsing
from detcli.datasets.discovery.folder import is_image
from detcli.errors import FileError, join_names
from detcli.io.text import read_json

Entry = dict[str, Any]

_GEOMETRY = ("x", "y", "width", "height", "radiusX", "points", "vertices", "rle", "imageDataURL")
_BOOKKEEPING = ("annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement")


@dataclass
class Region:
    """A shape, with all that was said of it."""

    target: str  # the name of the tag that shows its image, or in JSON-MIN of its tool
    values: Entry = field(default_factory=dict)  # the shape, its labels and the image's size
    choices: dict[str, str] = field(default_factory=dict)  # by the name of their tool


class LabelledImage(NamedTuple):
    name: str
    regions: list[Region] | None  # None if nobody has finished its task


class _Task(NamedTuple):
    images: dict[str, list[str]]  # by their key in the task's data
    regions: list[Region] | None


def read_images(file: Path, problems: Problems) -> Iterator[LabelledImage]:
    """Yield the images that could be drawn on. A task may show others just for reference."""
    tasks = list(_read_tasks(file, problems))
    targets = {region.target for task in tasks for region in task.regions or ()}
    for images, regions in tasks:
        keys = {target: _image_key(target, list(images)) for target in targets}
        if len(targets) == 1 and None in keys.values():
            keys = dict.fromkeys(targets, next(iter(images)))
            message = f"has several images in a task. Its shapes are put on {next(iter(images))!r}."
            problems.warn("several-images", file, message)
        drawn_on = set(keys.values()) & set(images) or {next(iter(images))}
        found: dict[str, list[Region]] = {
            name: [] for key, names in images.items() if key in drawn_on for name in names
        }
        for region in regions or ():
            found[_image_of(region, images, keys[region.target], file)].append(region)
        for name, own in found.items():
            yield LabelledImage(name, None if regions is None else own)


def _image_key(target: str, keys: list[str]) -> str | None:
    """Match a tag to a key of the data, as `img_left` to `left`. No export says which it shows."""

    def shared_words(key: str) -> int:
        words = (set(re.findall(r"[a-z]+|\d+", name.lower())) for name in (key, target))
        return len(set.intersection(*words))

    if target in keys:
        return target
    most = max(map(shared_words, keys))
    best = [key for key in keys if shared_words(key) == most]
    return best[0] if len(best) == 1 else None


def _image_of(region: Region, images: dict[str, list[str]], key: str | None, file: Path) -> str:
    names = images[key] if key else [name for own in images.values() for name in own]
    if key and len(names) == 1:
        return names[0]
    # One tag shows a list of images, or a Repeater makes a numbered tag for each.
    index = str(region.values.get("item_index", region.target.rpartition("_")[2]))
    if key and index.isdecimal() and int(index) < len(names):
        return names[int(index)]
    cause = (
        f"does not say which of {join_names(names)} the shapes of {region.target!r} are on. Export "
        "it as JSON, not JSON-MIN, with each Image tag named after its key in the data."
    )
    raise FileError(file, cause, "ambiguous-image")


def _read_tasks(file: Path, problems: Problems) -> Iterator[_Task]:
    document = read_json(file)
    by_task: dict[object, tuple[dict[str, list[str]], list[Entry]]] = {}
    for number, entry in enumerate(document if isinstance(document, list) else [document], start=1):
        with parsing(file, f"task {number}"):
            task, annotations = _task_and_annotations(entry)
            images = _images_in(task.get("data", task))
            by_task.setdefault((str(task.get("id")), str(images)), (images, []))[1].extend(
                annotations
            )
    for images, annotations in by_task.values():
        name = next(iter(images.values()))[0]
        with parsing(file, f"an annotation of {name}"):
            chosen = _choose(annotations, name, file, problems)
            read = _regions_of_results if chosen and "result" in chosen else _regions_of_tools
            regions = read(chosen) if chosen else None
        yield _Task(images, regions)


def _task_and_annotations(entry: Entry) -> tuple[Entry, list[Entry]]:
    if isinstance(entry.get("task"), dict):  # Cloud storage gets each annotation as a file.
        return entry["task"], [entry]
    if "data" in entry:
        return entry, entry.get("annotations") or entry.get("completions") or []
    is_done = entry.get("annotation_id", True) not in (None, "")
    return entry, [entry] if is_done else []


def _images_in(data: Entry) -> dict[str, list[str]]:
    images = {key: names for key, value in data.items() if (names := list(_image_names(value)))}
    if not images:
        raise KeyError("image")
    return images


def _image_names(value: Any) -> Iterator[str]:
    """Find images in uploads' paths, cloud addresses, and `/data/local-files/?d=PATH`."""
    if isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            if not isinstance(part, int | float):
                yield from _image_names(part)
    elif isinstance(value, str) and "." in value:
        address = urlsplit(value.strip())
        paths = (*parse_qs(address.query).get("d", ()), unquote(address.path), value)
        yield from [path for path in paths if is_image(path)][:1]


def _choose(annotations: list[Entry], name: str, file: Path, problems: Problems) -> Entry | None:
    """Pick the starred annotation, or else the latest. Predictions are no annotations."""
    done = [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    if starred := [each for each in done if each.get("ground_truth")]:
        return starred[0]
    if len(done) > 1:
        message = (
            f"has {len(done)} annotations of {name}. The last is used; to use another, star it and "
            "export as JSON."
        )
        problems.warn("several-annotations", file, message)
    # JSON-MIN lists the latest first, and JSON last.
    return max(reversed(done), key=lambda each: str(each.get("created_at") or ""), default=None)


def _regions_of_results(annotation: Entry) -> list[Region]:
    regions: dict[object, Region] = {}
    for index, result in enumerate(annotation["result"]):
        value, target = result.get("value") or {}, str(result.get("to_name", ""))
        region = regions.setdefault((target, result.get("id") or index), Region(target))
        region.values = region.values | result | value
        if choice := _choice(value):
            region.choices[str(result.get("from_name", "choices"))] = choice
    # The others are relations, and what was said of a whole image.
    return [region for region in regions.values() if _has_shape(region.values)]


def _regions_of_tools(annotation: Entry) -> list[Region]:
    """Join the lists of JSON-MIN. A region has the same numbers in that of each of its tools."""
    tools = [key for key in annotation if key not in _BOOKKEEPING]
    regions: dict[tuple[str, int], Region] = {}
    for tool in (tool for tool in tools if isinstance(annotation[tool], list)):
        repeats: dict[str, int] = defaultdict(int)
        for value in filter(_has_shape, annotation[tool]):
            shape = str([value.get(key) for key in _GEOMETRY])
            repeats[shape] += 1
            region = regions.setdefault((shape, repeats[shape]), Region(tool))
            region.values |= value
            if choice := _choice(value):
                region.choices[tool] = choice
    if len({region.target for region in regions.values()}) > 1:
        return list(regions.values())  # The order in which they were drawn is lost.
    # A single choice is written as bare text, and belongs to the region in the same place. With one
    # region there is no list, and only coming after the task's id tells a tool from the data.
    after_id = tools[tools.index("id") + 1 :] if "id" in tools else []
    for tool in tools:
        value = annotation[tool]
        texts = value if isinstance(value, list) else [value] if tool in after_id else []
        for region, text in zip(regions.values(), texts, strict=False):
            if len(texts) == len(regions) and isinstance(text, str) and not is_image(text):
                region.choices[tool] = text
    return list(regions.values())


def _has_shape(value: Any) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint(_GEOMETRY)


def _choice(value: Entry) -> str:
    """Give what a Choices or a Taxonomy tag holds. Of a path in a taxonomy, that is its end."""
    picked = value.get("choices") or value.get("taxonomy") or []
    return "+".join(sorted(str(each[-1] if isinstance(each, list) else each) for each in picked))
