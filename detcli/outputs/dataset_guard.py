"""Which folders belong to a dataset, so that nothing is written there."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from detcli.datasets.discovery.folder import DatasetFolder, holds_results, is_image, walk
from detcli.datasets.discovery.image_lookup import MASK_FOLDER, stem_of
from detcli.datasets.formats.registry import FORMATS
from detcli.datasets.splits.names import split_in
from detcli.errors import FileError
from detcli.io.paths import manifest_name

_IMAGE_FOLDER = re.compile(r"image|imgs?\b|photo|^all$", re.IGNORECASE)
_DEPTH = 3  # of the subfolders in a dataset's layout, as in `train/images/`
_LABEL_SUFFIXES = (".json", ".xml", ".txt", ".yaml", ".yml", ".data", ".csv", ".tsv")


def enclosing_dataset(
    folder: Path, known: Collection[Path], ignored: Collection[Path] = ()
) -> Path | None:
    """Find the dataset whose reader would look into `folder`, which need not exist yet.

    That is one of the `known` folders, a dataset that detcli wrote, or a folder close by that
    holds labels and photos other than the `ignored` files.
    """
    known_places = {os.path.realpath(path): path for path in known}
    left_out = set(map(os.path.realpath, ignored))
    # A split's folder may be a link, so both the way there and the place that it leads to count.
    for start in dict.fromkeys(map(Path, (os.path.abspath(folder), os.path.realpath(folder)))):
        is_close = True
        for place in (start, *start.parents):
            real = os.path.realpath(place)
            if real in known_places:
                return known_places[real]
            if os.path.isdir(place) and holds_results(os.listdir(place)):
                break
            if place != start and os.path.exists(place / manifest_name("dataset")):
                return place
            if is_close and _looks_like_dataset(place, start, left_out):
                return folder if place == start else place
            if place.name.startswith("."):  # Readers pass over hidden folders.
                break
            if place != start and not _is_layout_name(place.name):
                is_close = False
    return None


def holds_data(folder: Path, ignored: Collection[Path] = ()) -> bool:
    """Whether a reader would find a photo or a label file in `folder`, besides `ignored`."""
    left_out = set(map(str, ignored))
    files = (file for file in walk(folder) if file not in left_out)
    return os.path.isdir(folder) and any(is_image(f) or _is_label_file(Path(f)) for f in files)


def _looks_like_dataset(folder: Path, output: Path, left_out: set[str]) -> bool:
    files = [f for f in _layout_files(folder, output) if os.path.realpath(f) not in left_out]
    photos = [file for file in files if is_image(file.name)]
    stems = set(map(stem_of, photos))
    # A folder of downloads may hold a stray label file beside unrelated photos. That alone does
    # not close all its subfolders to output.
    is_laid_out = folder == output or any(photo.parent != folder for photo in photos)
    candidates = (f for f in files if is_laid_out or f.parent != folder or stem_of(f) in stems)
    return bool(photos) and any(map(_is_label_file, candidates))


def _layout_files(folder: Path, output: Path, depth: int = _DEPTH) -> Iterator[Path]:
    """Yield the files in `folder`, in `output`, and in subfolders with the names of a layout."""
    if not os.path.isdir(folder) or not os.access(folder, os.R_OK):
        return
    names = os.listdir(folder)
    # Splits that were converted one by one, into `train/` and `val/`, are datasets of their own.
    if holds_results(names) or (depth < _DEPTH and manifest_name("dataset") in names):
        return
    for path in (folder / name for name in names if not name.startswith(".")):
        if not os.path.isdir(path):
            yield path
        elif depth and (path == output or _is_layout_name(path.name)):
            yield from _layout_files(path, output, depth - 1)


def _is_layout_name(name: str) -> bool:
    """Whether datasets name folders so: `val2017` or `JPEGImages`, but not `my_test_project`."""
    is_split = split_in([name]) is not None and re.fullmatch(r"(obj_)?[^\W_]+(_data)?", name)
    is_kind = name.isalpha() and (_IMAGE_FOLDER.search(name) or MASK_FOLDER.search(name))
    return bool(is_split or is_kind)


def _is_label_file(file: Path) -> bool:
    if file.suffix.lower() not in _LABEL_SUFFIXES or not os.path.isfile(file):
        return False
    try:
        return any(format.find(DatasetFolder(file)) for format in FORMATS.values())
    except FileError:  # It cannot be read, so it may well be one.
        return True
