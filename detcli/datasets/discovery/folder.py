"""The files of a dataset: listed once, and images found by whatever name the labels give them."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self
from urllib.parse import unquote

import webencodings

from detcli.datasets.discovery.image_lookup import SameNameImages, parts_of, stem_of
from detcli.datasets.splits.names import role_of, split_in
from detcli.errors import FileError, UsageError, join_names
from detcli.io.paths import manifest_name
from detcli.media.images import IMAGE_SUFFIXES

_HEAD_BYTES = 1 << 20
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
_LABEL_FOLDER = re.compile(r"ann|label|xml|json", re.IGNORECASE)
# detcli's own results hold pictures under the names of their sources.
_RESULT_KINDS = ("predict", "train", "audit", "track")
_RESULT_MARKERS = {"predictions.jsonl", "metrics.jsonl", *map(manifest_name, _RESULT_KINDS)}
_SINGLE_PICTURES = {
    manifest_name("compare"): "comparison.png",
    manifest_name("preview"): "preview.png",
}

log = logging.getLogger(__name__)


def holds_results(names: Iterable[str]) -> bool:
    """Whether a folder with these files is the output of `train`, `predict` or `data audit`."""
    return not _RESULT_MARKERS.isdisjoint(names)


def walk(root: Path) -> Iterator[str]:
    """Yield the files under `root` in a fixed order, without hidden ones and detcli's results."""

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


@dataclass(frozen=True, eq=False)
class DatasetFolder:
    """A read-only view of a dataset's folder, or of its one annotation file.

    The disk is listed on first use, once for a view and all that are made from it. Images' paths
    are held as text, for speed.
    """

    path: Path
    image_root: Path | None = None
    hidden_labels: frozenset[Path] = frozenset()
    hidden_images: frozenset[str] = frozenset()
    _list_files: Callable[[Path], list[str]] = field(
        default_factory=lambda: cache(lambda root: list(walk(root)))
    )
    # These two only cache answers, and start empty in each view.
    _matching: dict[tuple[str, str], set[Path]] = field(default_factory=dict, init=False)
    _same_name: dict[str, SameNameImages] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if not self.path.exists():
            remedy = "Name a dataset's folder or annotation file."
            raise UsageError(f"{self.path} does not exist. {remedy}")
        if self.image_root and not self.image_root.is_dir():
            remedy = "Give --images the images' folder."
            raise UsageError(f"{self.image_root} is not a folder. {remedy}")

    def without_label_files(self, files: Iterable[Path]) -> Self:
        """Return a view that hides label files which one format has taken from all the others."""
        return replace(self, hidden_labels=self.hidden_labels.union(files))

    def without_images(self, files: Iterable[str]) -> Self:
        """Return a view that hides image files which are no photos, such as masks."""
        return replace(self, hidden_images=self.hidden_images.union(files))

    @cached_property
    def root(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def file_names(self, *suffixes: str) -> list[str]:
        return [file for file in self._list_files(self.root) if file.lower().endswith(suffixes)]

    def files(self, *suffixes: str) -> list[Path]:
        return list(map(Path, self.file_names(*suffixes)))

    def label_files(
        self,
        suffix: str,
        pattern: str,
        or_named_like_image: bool = False,
        head_bytes: int = _HEAD_BYTES,
    ) -> list[Path]:
        """List the files whose first `head_bytes` bytes match `pattern`.

        With `or_named_like_image`, once one matches, those named after an image count too, so that
        an empty or damaged label file is not overlooked.
        """
        files = [self.path] if self.path.is_file() else self.files(suffix)
        files = [f for f in files if f.suffix.lower() == suffix and f not in self.hidden_labels]
        key = (suffix, pattern)
        if key not in self._matching:
            self._matching[key] = {f for f in files if re.search(pattern, head_of(f, head_bytes))}
        found = self._matching[key]
        if found and or_named_like_image:
            found = found | {file for file in files if self.resolve_stem(stem_of(file))}
        return [file for file in files if file in found]

    @cached_property
    def images(self) -> list[str]:
        """The photos. Those of a folder such as `annotations/` are looked for beside it."""
        images = list(filter(is_image, self._list_files(self.image_root or self.root)))
        if not (images or self.image_root) and _LABEL_FOLDER.search(self.root.resolve().name):
            images = list(filter(is_image, self._list_files(self.root.resolve().parent)))
        return [image for image in images if image not in self.hidden_images]

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for image in self.images:
            index[stem_of(image)].append(image)
        return dict(index)

    def has_stem(self, stem: str) -> bool:
        """Whether some image has this name, apart from its suffix."""
        return stem in self._by_stem

    def resolve_stem(self, stem: str) -> str | None:
        """Return the stem of the image that `stem` names, undoing Label Studio's renaming."""
        if stem in self._by_stem:
            return stem
        if not _UPLOAD_PREFIX.match(stem):
            return None
        stems = self._by_uploaded_stem.get(_as_uploaded(stem), [])
        return stems[0] if len(stems) == 1 else None

    @cached_property
    def _by_uploaded_stem(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for stem in self._by_stem:
            index[_as_uploaded(stem)].append(stem)
        return index

    def folders_of(self, file: Path | str) -> tuple[str, ...]:
        """Name the folders between the root and a file."""
        path = Path(file)
        for root in (self.root, self.image_root, self.root.resolve().parent):
            if root and path.is_relative_to(root):
                return path.relative_to(root).parts[:-1]
        return ()

    def find_image(self, name: str, label_file: Path) -> str | None:
        """Find the image that `label_file` calls `name`, by its path or else by its base name."""
        base = parts_of(name)[-1]
        stem = stem_of(base) if is_image(base) else base  # The name may lack its suffix.
        if resolved := self.resolve_stem(stem):
            base, stem = resolved + base.removeprefix(stem), resolved
        matches = self._by_stem.get(stem, [])
        if is_image(base) and len(matches) > 1:
            matches = self._images_named(stem).ending_in((base,))
        elif is_image(base):
            matches = [image for image in matches if parts_of(image)[-1] == base]
        if len(matches) != 1 or ".." in name:
            for root in [self.image_root] if self.image_root else [label_file.parent, self.root]:
                path = root / name.replace("\\", "/")
                if os.path.isfile(path):
                    return os.path.normpath(path)
        if len(matches) > 1:
            return self.closest_image(stem, label_file, name)
        return matches[0] if matches else None

    def closest_image(self, stem: str, label_file: Path, name: str = "") -> str | None:
        """Pick the image with this stem whose folders best match the label file's."""
        images = self._by_stem.get(stem, [])
        if len(images) > 1:
            folders = self.folders_of(label_file)
            role = role_of(split_in([*folders, label_file.stem]))
            images = self._images_named(stem).best(name, folders, role)
        if len(images) > 1:
            cause = (
                f"its image could be any of {join_names(images)}. "
                "Name the right folder with --images, or rename the others."
            )
            raise FileError(label_file, cause, "ambiguous-image")
        return images[0] if images else None

    def _images_named(self, stem: str) -> SameNameImages:
        if stem not in self._same_name:
            folders = {image: self.folders_of(image) for image in self._by_stem[stem]}
            self._same_name[stem] = SameNameImages(folders)
        return self._same_name[stem]


@dataclass(frozen=True)
class DiscoveredDataset:
    """What discovery hands to a format's reader. The masks are not among `folder.images`."""

    format: str
    folder: DatasetFolder
    label_files: tuple[Path, ...]
    mask_files: tuple[Path, ...]
    unused_masks: tuple[
        Path, ...
    ] = ()  # images that look like masks, beside labels of another format


def _as_uploaded(stem: str) -> str:
    """Spell a stem as Label Studio does: underscores for spaces, and hardly any punctuation."""
    return re.sub(r"[^\w.-]", "", unquote(_UPLOAD_PREFIX.sub("", stem)).replace(" ", "_"))


def head_of(file: Path, size: int) -> str:
    """Read the start of a file that may be of any kind, to tell its format by."""
    try:
        with file.open("rb") as stream:
            return webencodings.decode(stream.read(size), "utf-8")[0]
    except OSError as error:
        raise FileError(file, f"cannot be read ({error.strerror}). Check the file.") from error
