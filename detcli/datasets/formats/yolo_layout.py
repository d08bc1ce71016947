"""Where a YOLO dataset keeps its class names and splits: data.yaml, Darknet's files, or nowhere."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from detcli.datasets.checks.problems import MALFORMED, Problems, malformed
from detcli.datasets.discovery.folder import DatasetFolder, is_image
from detcli.datasets.discovery.image_lookup import stem_of
from detcli.datasets.formats.per_image_files import (
    Pair,
    pair_with_images,
    split_by_folder,
    warn_of_unlisted,
)
from detcli.datasets.splits.names import role_of, split_in
from detcli.errors import FileError, UsageError, listing
from detcli.io.text import class_name, read_json, read_lines, read_yaml

# The key in data.yaml that lists the splits which are there only for other trainers' sake.
STAND_INS = "stand_in_splits"

_FIRST_ROW = r"\A(?:\s*+#.*+)*+\s*+\d[\d.]*(?:[ \t,;]+(?:[-+]?[\d.][\d.eE+-]*|nan)){4}"
_NAME_FILES = re.compile(r".*\.names|classes\.txt|labels\.txt|_darknet\.labels", re.IGNORECASE)


def descriptions(folder: DatasetFolder) -> list[Path]:
    names = r"""(?:\A|[\r\n])[ \t]*["']?names["']?\s*[:=]"""
    return [
        file for suffix in (".yaml", ".yml", ".data") for file in folder.label_files(suffix, names)
    ]


def label_files(folder: DatasetFolder) -> list[Path]:
    files = folder.label_files(".txt", _FIRST_ROW, or_named_like_image=True)
    return [file for file in files if not _NAME_FILES.fullmatch(file.name)]


class Layout:
    """Finds a YOLO dataset's class names, and which images belong to which split."""

    def __init__(self, folder: DatasetFolder, problems: Problems) -> None:
        self._problems = problems
        self._folder = folder if folder.path.is_dir() else replace(folder, path=folder.root)
        self._description: dict[str, Any] = {}
        self._file = folder.path
        if found := descriptions(folder):
            if len(found) > 1 and len({file.suffix == ".data" for file in found}) == 1:
                raise UsageError(
                    f"{folder.path} could be several datasets. Name one of {listing(found)}."
                )
            self._file, self._description = found[0], _read_description(found[0])
        self.has_keypoints = "kpt_shape" in self._description

    def names_for(self, label_file: Path) -> dict[int, str]:
        """Those of the description, or else of the list of names nearest to the labels."""
        names = self._description.get("names")
        files = [file for file in self._folder.files("") if _NAME_FILES.fullmatch(file.name)]
        if isinstance(names, str) and (named := self._locate(names)) and named.is_file():
            files = [named]
        elif isinstance(names, str) and self._file.suffix != ".data":
            return {0: names}
        elif isinstance(names, list | dict):
            try:
                pairs = names.items() if isinstance(names, dict) else enumerate(names)
                return dict(sorted((int(label), name) for label, name in pairs))
            except MALFORMED as error:
                raise FileError(self._file, malformed("`names`", error)) from error

        def nearness(file: Path) -> int:
            return len(
                Path(os.path.commonpath([file.absolute().parent, label_file.absolute()])).parts
            )

        closest = max(map(nearness, files), default=0)
        nearest = [file for file in files if nearness(file) == closest]
        if len({tuple(read_lines(file)) for file in nearest}) > 1:
            raise UsageError(
                f"The class names in {listing(nearest)} differ. Remove the wrong ones."
            )
        names = dict(enumerate(read_lines(nearest[0]))) if nearest else {}
        notes = nearest[0].with_name("notes.json") if nearest else self._folder.root / "notes.json"
        return _names_in_notes(notes, names) if notes.is_file() else names

    def splits(self) -> dict[str, tuple[DatasetFolder, list[Pair]]]:
        """For each split, the folder that holds it and its files."""
        folder, places = self._folder, self._declared_places()
        homes = {folder.root: (folder, pair_with_images(folder, label_files(folder)))}
        own_pairs = homes[folder.root][1]
        if not places:
            pairs = own_pairs or [Pair(None, image) for image in folder.images]
            return {name: (folder, group) for name, group in split_by_folder(folder, pairs).items()}
        splits = {}
        for name, entries in places.items():
            root = _home_of(entries[0], folder.root)
            if root not in homes:
                other = DatasetFolder(root, folder.image_root)
                homes[root] = (other, pair_with_images(other, label_files(other)))
            splits[name] = (homes[root][0], self._pairs_at(name, entries, *homes[root]))
        warn_of_unlisted(
            own_pairs, {name: pairs for name, (_, pairs) in splits.items()}, self._problems
        )
        return splits

    def _declared_places(self) -> dict[str, list[Path]]:
        """Each split's folders of images, or lists of them."""
        places = {}
        for key, value in self._description.items():
            if role_of(str(key)) and value and key not in (self._description.get(STAND_INS) or ()):
                entries = [str(entry) for entry in (value if isinstance(value, list) else [value])]
                if found := list(filter(None, map(self._locate, entries))):
                    places[key.lower()] = found
                if len(found) < len(entries):
                    message = f"gives {listing(entries)} for {key}, which is not there. Correct it."
                    self._problems.warn("missing-split", self._file, message)
        if places:
            return places
        lists = [file for file in self._folder.files(".txt") if role_of(file.stem)]
        return {
            file.stem.lower(): [file] for file in lists if any(map(is_image, read_lines(file)[:1]))
        }

    def _locate(self, written: str) -> Path | None:
        """A path in the description. Roboflow's start with `../`, and Darknet's with `data/`."""
        path, beside = Path(written.replace("\\", "/")), self._file.parent
        base = beside / str(self._description.get("path") or "").replace("\\", "/")
        tails = [
            Path(*path.parts[i:])
            for i in range(len(path.parts))
            if path.parts[i] not in ("..", "/")
        ]
        inside = [beside / tail for tail in tails if split_in(tail.parts) == split_in(path.parts)]
        candidates = [*inside, base / path] if ".." in path.parts else [base / path, *inside]
        return next((Path(os.path.normpath(c)) for c in candidates if os.path.exists(c)), None)

    def _pairs_at(
        self, split: str, places: list[Path], folder: DatasetFolder, pairs: list[Pair]
    ) -> list[Pair]:
        labels: dict[str | None, list[Pair]] = {}
        for pair in pairs:
            labels.setdefault(pair.image, []).append(pair)
        images = []
        for place in places:
            if place.is_dir():
                prefix = os.path.join(os.path.abspath(place), "")  # noqa: PTH118
                images += [i for i in folder.images if os.path.abspath(i).startswith(prefix)]
            for line in read_lines(place) if place.is_file() else ():
                with self._problems.reading(place):
                    images.append(folder.find_image(line, place) or line)
        stems = set(map(stem_of, images))
        # A label file whose image is gone still belongs to its split, and is reported there.
        orphans = [
            pair
            for pair in labels.get(None, [])
            if pair.label_file
            and (
                stem_of(pair.label_file) in stems
                or role_of(split_in(folder.folders_of(pair.label_file))) == role_of(split)
            )
        ]
        return [
            pair for image in images for pair in labels.get(image, [Pair(None, image)])
        ] + orphans


def _names_in_notes(file: Path, listed: dict[int, str]) -> dict[int, str]:
    """Label Studio's list of names is in another order than its ids, which only this file has."""
    try:
        names = {int(entry["id"]): str(entry["name"]) for entry in read_json(file)["categories"]}
    except MALFORMED:  # It is some other file of notes.
        return listed
    # A list that has other names has been edited since, and is then the one to trust.
    is_current = not listed or set(map(class_name, listed.values())) == set(
        map(class_name, names.values())
    )
    return dict(sorted(names.items())) if is_current else listed


def _read_description(file: Path) -> dict[str, Any]:
    if file.suffix == ".data":
        lines = (line.partition("#")[0].partition("=") for line in read_lines(file))
        return {key.strip(): value.strip() for key, _, value in lines}
    if not isinstance(description := read_yaml(file), dict):
        raise FileError(file, "holds no keys. It needs `names`, and paths for `train` and `val`.")
    return description


def _home_of(place: Path, root: Path) -> Path:
    """The folder that holds both the images at `place` and their labels."""
    # As written, too, since a split's folder may be a link. To pathlib, `../x` lies within `.`.
    written_inside = place.is_relative_to(root) and ".." not in place.relative_to(root).parts
    if written_inside or place.resolve().is_relative_to(root.resolve()):
        return root
    above_images = [folder.parent for folder in (place, *place.parents) if folder.name == "images"]
    return above_images[0] if above_images else place if place.is_dir() else place.parent
