"""The files of a dataset: listed once, and images found by whatever name the labels give them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import webencodings

from detcli.data.images import IMAGE_SUFFIXES
from detcli.data.splits import role_of, split_in
from detcli.errors import UsageError, listing
from detcli.parsing import FileError

_HEAD_BYTES = 1 << 20
_LABEL_FOLDER = re.compile(r"ann|label|xml|json", re.IGNORECASE)
MASK_FOLDER = re.compile(r"mask|segm|inst|label|annot|ground.?truth|(?<![a-z])gt(?![a-z])", re.I)
# detcli's own output holds pictures under the names of their sources.
_OUTPUT_MARKERS = {"predictions.jsonl", "metrics.jsonl"}


def walk(root: Path) -> Iterator[str]:
    """Every file under `root` in a steady order, but for hidden ones and detcli's own output."""
    visited: set[str] = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited or (visited and not _OUTPUT_MARKERS.isdisjoint(names)):
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(s for s in subfolders if not s.startswith((".", "__MACOSX")))
        # As Path spells it, without the cost of a Path for each file.
        prefix = "" if folder == "." else str(Path(folder)).rstrip(os.sep) + os.sep
        yield from (prefix + name for name in sorted(names) if not name.startswith("."))


def is_image(path: str) -> bool:
    return path[path.rfind(".") :].lower() in IMAGE_SUFFIXES


def parts_of(name: str) -> list[str]:
    """The parts of a path from any system, in a form that is the same on every system."""
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")


def stem_of(name: str | Path) -> str:
    base = parts_of(str(name))[-1]
    return base.rpartition(".")[0] or base


class Folder:
    """A dataset's folder, or its one annotation file. Images are held as text, for speed."""

    def __init__(self, path: Path, image_root: Path | None = None) -> None:
        if not path.exists():
            raise UsageError(f"{path} does not exist. Name a dataset's folder or annotation file.")
        if image_root and not image_root.is_dir():
            raise UsageError(f"{image_root} is not a folder. Give --images the images' folder.")
        self.path = path
        self.root = path if path.is_dir() else path.parent
        self.image_root = image_root
        self._matching: dict[tuple[str, str], set[Path]] = {}

    @cached_property
    def _files(self) -> list[str]:
        return list(walk(self.root))

    def files(self, *suffixes: str) -> list[Path]:
        return [Path(file) for file in self._files if file.lower().endswith(suffixes)]

    def label_files(self, suffix: str, pattern: str, or_beside_image: bool = False) -> list[Path]:
        """The files whose start matches `pattern`.

        With `or_beside_image`, once one matches, those named after an image count too, so that an
        empty or damaged label file is not overlooked.
        """
        candidates = [self.path] if self.path.is_file() else self.files(suffix)
        candidates = [file for file in candidates if file.suffix.lower() == suffix]
        if (key := (suffix, pattern)) not in self._matching:
            self._matching[key] = {f for f in candidates if re.search(pattern, _head(f))}
        found = self._matching[key]
        if found and or_beside_image:
            found = found | {file for file in candidates if stem_of(file) in self._by_stem}
        return [file for file in candidates if file in found]

    @cached_property
    def images(self) -> list[str]:
        if self.image_root:
            return list(filter(is_image, walk(self.image_root)))
        images = list(filter(is_image, self._files))
        if not images and _LABEL_FOLDER.search(self.root.resolve().name):
            return list(filter(is_image, walk(self.root.resolve().parent)))
        return images

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for image in self.images:
            index[stem_of(image)].append(image)
        return dict(index)

    def leave_out(self, files: set[str]) -> None:
        """For image files that are labels."""
        self.images = [image for image in self.images if image not in files]
        vars(self).pop("_by_stem", None)

    def with_stem(self, stem: str) -> list[str]:
        return self._by_stem.get(stem, [])

    def folders_of(self, file: Path | str) -> tuple[str, ...]:
        """The folders between the root and a file."""
        path = Path(file)
        for root in (self.root, self.image_root, self.root.resolve().parent):
            if root and path.is_relative_to(root):
                return path.relative_to(root).parts[:-1]
        return ()

    def find_image(self, name: str, label_file: Path) -> str | None:
        """The image that `label_file` calls `name`: under the image root, or by its base name."""
        base = parts_of(name)[-1]
        namesakes = self.with_stem(stem_of(base))
        matches = [image for image in namesakes if parts_of(image)[-1] == base]
        if not is_image(base):  # The name may lack its suffix.
            matches = self.with_stem(base)
        if len(matches) != 1 or ".." in name:
            for root in [self.image_root] if self.image_root else [label_file.parent, self.root]:
                if os.path.isfile(path := root / name.replace("\\", "/")):  # noqa: PTH113
                    return os.path.normpath(path)
        return self.nearest(matches, label_file, name)

    def nearest(self, images: Sequence[str], label_file: Path, name: str = "") -> str | None:
        """Of images with one name, the one whose place goes with the label file's."""
        if len(images) <= 1:
            return images[0] if images else None
        label_folders = self.folders_of(label_file)
        label_role = role_of(split_in([*label_folders, label_file.stem]))

        def fit(image: str) -> tuple[int, ...]:
            folders = self.folders_of(image)
            return (
                _shared_start(parts_of(image)[::-1], parts_of(name)[::-1]),
                bool(label_role) and role_of(split_in(folders)) == label_role,
                len(set(folders) & set(label_folders)),
                not any(MASK_FOLDER.search(folder) for folder in folders[-1:]),
                folders == label_folders,
            )

        best = max(map(fit, images))
        tied = [image for image in images if fit(image) == best]
        if len(tied) > 1:
            cause = (
                f"its image could be any of {listing(tied)}. "
                "Name the right folder with --images, or rename the others."
            )
            raise FileError(label_file, cause, "ambiguous-image")
        return tied[0]


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    differing = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def _head(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            return webencodings.decode(stream.read(_HEAD_BYTES), "utf-8")[0]
    except OSError as error:
        raise FileError(file, f"cannot be read ({error.strerror}). Check the file.") from error
