"""The files of a dataset: listed once, and images found by whatever name the labels give them."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import webencodings

from detcli.datasets.discovery.image_lookup import Namesakes, parts_of, stem_of
from detcli.datasets.splits.names import role_of, split_in
from detcli.errors import FileError, UsageError, listing
from detcli.io.paths import record_name
from detcli.media.images import IMAGE_SUFFIXES

_HEAD_BYTES = 1 << 20
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
_LABEL_FOLDER = re.compile(r"ann|label|xml|json", re.IGNORECASE)
# detcli's own results hold pictures under the names of their sources.
_RESULT_MARKERS = {
    "predictions.jsonl",
    "metrics.jsonl",
    record_name("predict"),
    record_name("train"),
    record_name("audit"),
    record_name("track"),
}
_SINGLE_PICTURES = {record_name("compare"): "comparison.png", record_name("preview"): "preview.png"}

log = logging.getLogger(__name__)


def holds_results(names: Iterable[str]) -> bool:
    """Whether a folder with these files is the output of `train`, `predict` or `data audit`."""
    return not _RESULT_MARKERS.isdisjoint(names)


def walk(root: Path) -> Iterator[str]:
    """Every file under `root` in a steady order, but for hidden ones and detcli's own results."""

    def warn(error: OSError) -> None:
        if isinstance(error, PermissionError):
            log.warning("%s cannot be read (%s), and is left out.", error.filename, error.strerror)

    visited: set[str] = set()
    for folder, subfolders, names in os.walk(root, onerror=warn, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited or (visited and holds_results(names)):
            subfolders.clear()
            continue
        own = [picture for marker, picture in _SINGLE_PICTURES.items() if marker in names]
        visited.add(real)
        subfolders[:] = sorted(s for s in subfolders if not s.startswith((".", "__MACOSX")))
        # As Path spells it, without the cost of a Path for each file.
        prefix = "" if folder == "." else str(Path(folder)).rstrip(os.sep) + os.sep
        yield from (prefix + n for n in sorted(names) if not n.startswith(".") and n not in own)


def is_image(path: str) -> bool:
    return path[path.rfind(".") :].lower() in IMAGE_SUFFIXES


class DatasetFolder:
    """A dataset's folder, or its one annotation file. Images are held as text, for speed."""

    def __init__(self, path: Path, image_root: Path | None = None) -> None:
        if not path.exists():
            raise UsageError(f"{path} does not exist. Name a dataset's folder or annotation file.")
        if image_root and not image_root.is_dir():
            raise UsageError(f"{image_root} is not a folder. Give --images the images' folder.")
        self.path = path
        self.root = path if path.is_dir() else path.parent
        self.image_root = image_root
        self.claimed: set[Path] = set()  # label files whose format is beyond doubt
        self._matching: dict[tuple[str, str], set[Path]] = {}
        self._namesakes: dict[str, Namesakes] = {}

    @cached_property
    def _files(self) -> list[str]:
        return list(walk(self.root))

    def file_names(self, *suffixes: str) -> list[str]:
        return [file for file in self._files if file.lower().endswith(suffixes)]

    def files(self, *suffixes: str) -> list[Path]:
        return list(map(Path, self.file_names(*suffixes)))

    def label_files(
        self, suffix: str, pattern: str, or_beside_image: bool = False, within: int = _HEAD_BYTES
    ) -> list[Path]:
        """The files whose first bytes, `within` that many, match `pattern`.

        With `or_beside_image`, once one matches, those named after an image count too, so that an
        empty or damaged label file is not overlooked.
        """
        candidates = [self.path] if self.path.is_file() else self.files(suffix)
        candidates = [f for f in candidates if f.suffix.lower() == suffix and f not in self.claimed]
        if (key := (suffix, pattern)) not in self._matching:
            self._matching[key] = {f for f in candidates if re.search(pattern, _head(f, within))}
        found = self._matching[key]
        if found and or_beside_image:
            found = found | {file for file in candidates if self.known_stem(stem_of(file))}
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
        for index in ("_by_stem", "_by_uploaded_stem"):
            vars(self).pop(index, None)
        self._namesakes.clear()

    def has_stem(self, stem: str) -> bool:
        """Whether some image has this name, apart from its suffix."""
        return stem in self._by_stem

    def known_stem(self, stem: str) -> str | None:
        """An image's own stem for this one, which may be as Label Studio renamed it on upload."""
        if stem in self._by_stem:
            return stem
        stems = (
            self._by_uploaded_stem.get(_as_uploaded(stem), []) if _UPLOAD_PREFIX.match(stem) else []
        )
        return stems[0] if len(stems) == 1 else None

    @cached_property
    def _by_uploaded_stem(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for stem in self._by_stem:
            index[_as_uploaded(stem)].append(stem)
        return index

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
        stem = stem_of(base) if is_image(base) else base  # The name may lack its suffix.
        if (own := self.known_stem(stem) or stem) != stem:
            base, stem = own + base.removeprefix(stem), own
        matches = self._by_stem.get(stem, [])
        if is_image(base) and len(matches) > 1:
            matches = self._namesakes_of(stem).ending_in((base,))
        elif is_image(base):
            matches = [image for image in matches if parts_of(image)[-1] == base]
        if len(matches) != 1 or ".." in name:
            for root in [self.image_root] if self.image_root else [label_file.parent, self.root]:
                if os.path.isfile(path := root / name.replace("\\", "/")):
                    return os.path.normpath(path)
        return (
            self.nearest(stem, label_file, name) if len(matches) > 1 else next(iter(matches), None)
        )

    def nearest(self, stem: str, label_file: Path, name: str = "") -> str | None:
        """Of the images with this stem, the one whose place goes with the label file's."""
        images = self._by_stem.get(stem, [])
        if len(images) > 1:
            folders = self.folders_of(label_file)
            role = role_of(split_in([*folders, label_file.stem]))
            images = self._namesakes_of(stem).best(name, folders, role)
        if len(images) > 1:
            cause = (
                f"its image could be any of {listing(images)}. "
                "Name the right folder with --images, or rename the others."
            )
            raise FileError(label_file, cause, "ambiguous-image")
        return images[0] if images else None

    def _namesakes_of(self, stem: str) -> Namesakes:
        if stem not in self._namesakes:
            images = self._by_stem[stem]
            self._namesakes[stem] = Namesakes({image: self.folders_of(image) for image in images})
        return self._namesakes[stem]


def _as_uploaded(stem: str) -> str:
    """Label Studio also turns spaces into underscores, and drops most punctuation."""
    return re.sub(r"[^\w.-]", "", unquote(_UPLOAD_PREFIX.sub("", stem)).replace(" ", "_"))


def _head(file: Path, size: int) -> str:
    try:
        with file.open("rb") as stream:
            return webencodings.decode(stream.read(size), "utf-8")[0]
    except OSError as error:
        raise FileError(file, f"cannot be read ({error.strerror}). Check the file.") from error
