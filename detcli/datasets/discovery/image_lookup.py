"""Telling apart files of one name in many folders, such as `case1/img.png` and `case2/img.png`.

Each question is answered from an index, so that its cost does not grow with the number of files.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

from detcli.datasets.splits.names import role_of, split_in

MASK_FOLDER = re.compile(r"mask|segm|inst|label|annot|ground.?truth|(?<![a-z])gt(?![a-z])", re.I)

Parts = tuple[str, ...]


def parts_of(name: str) -> list[str]:
    """Split a path from any system into parts, in lower case and in one Unicode form."""
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")


def stem_of(name: str | Path) -> str:
    base = parts_of(str(name))[-1]
    return base.rpartition(".")[0] or base


class PathsByEnding:
    """Finds the paths that end as another does, such as `/data/val/a.jpg` for `old/val/a.jpg`."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths: dict[Parts, list[str]] = defaultdict(list)
        for path in paths:
            parts = tuple(parts_of(path))
            for start in range(len(parts) + 1):
                self._paths[parts[start:]].append(path)

    def ending_in(self, ending: Parts) -> list[str]:
        return self._paths.get(ending, [])

    def shared_ending(self, name: str) -> Parts:
        """Return the most parts at the end of `name` that some path ends in too."""
        parts = tuple(parts_of(name))
        endings = (parts[start:] for start in range(len(parts)))
        return next((ending for ending in endings if ending in self._paths), ())


class SameNameImages(PathsByEnding):
    """The images that share a stem. `folders` gives each one's folders within the dataset."""

    def __init__(self, folders: dict[str, Parts]) -> None:
        super().__init__(folders)
        self._folders = folders
        self._in_folder: dict[str, set[str]] = defaultdict(set)
        self._at_place: dict[Parts, list[str]] = defaultdict(list)
        for image, own in folders.items():
            self._at_place[own].append(image)
            for name in own:
                self._in_folder[name].add(image)
        self._candidates: dict[tuple[Parts, str | None], set[str]] = {}
        self._sharing: dict[tuple[Parts, str | None, Parts], set[str]] = {}
        self._chosen: dict[tuple[Parts, str | None, Parts], dict[str, None]] = {}

    def best(self, name: str, label_folders: Parts, label_role: str | None) -> list[str]:
        """Pick the images that fit a label file best. Each test narrows down what the last left:

        1. the path ends most like the `name` that the labels give;
        2. it is in the label file's split;
        3. it shares most folder names with the label file;
        4. it is not in a folder of masks;
        5. it lies beside the label file.
        """
        shared = tuple(sorted(self._in_folder.keys() & set(label_folders)))
        key = (self.shared_ending(name), label_role, shared)
        if key not in self._chosen:
            images = self._sharing_most(*key)
            photos = {image for image in images if not self._is_among_masks(image)}
            self._chosen[key] = dict.fromkeys(sorted(photos or images))
        chosen = self._chosen[key]
        beside = [image for image in self._at_place.get(label_folders, []) if image in chosen]
        return beside or list(chosen)

    def _sharing_most(self, ending: Parts, role: str | None, folders: Parts) -> set[str]:
        for count in range(len(folders), 0, -1):
            groups = (self._in_all(ending, role, some) for some in combinations(folders, count))
            if images := set[str]().union(*groups):
                return images
        return self._in_split(ending, role)

    def _in_all(self, ending: Parts, role: str | None, folders: Parts) -> set[str]:
        if (key := (ending, role, folders)) not in self._sharing:
            groups = [self._in_split(ending, role), *(self._in_folder[name] for name in folders)]
            self._sharing[key] = set.intersection(*sorted(groups, key=len))
        return self._sharing[key]

    def _in_split(self, ending: Parts, role: str | None) -> set[str]:
        if (key := (ending, role)) not in self._candidates:
            images = self.ending_in(ending)
            same = {i for i in images if role and role_of(split_in(self._folders[i])) == role}
            self._candidates[key] = same or set(images)
        return self._candidates[key]

    def _is_among_masks(self, image: str) -> bool:
        return any(MASK_FOLDER.search(folder) for folder in self._folders[image][-1:])
