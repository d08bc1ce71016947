"""Which files are masks, which photo each belongs to, and what its name says of it."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from detcli.config.data import MAX_PIXELS
from detcli.datasets.checks.problems import Problems
from detcli.datasets.discovery.folder import DatasetFolder
from detcli.datasets.discovery.image_lookup import MASK_FOLDER, parts_of, stem_of
from detcli.datasets.formats.masks.decode import read_mask_image
from detcli.datasets.splits.names import role_of
from detcli.errors import FileError

LOSSLESS = (".png", ".tif", ".tiff", ".bmp", ".gif", ".pgm", ".ppm", ".webp")
_JPEG = (".jpg", ".jpeg")
_MASK_WORDS = r"masks?|seg(?:m[a-z]*)?|labels?|lbl|inst(?:ances?)?|gt|ids|semantic|anno[a-z]*"
_PHOTO_WORDS = r"im(?:g|age)?s?|rgb|raw|orig(?:inal)?|sat|photos?|input"
# `cp` is Cellpose's, and `man` the Cell Tracking Challenge's.
_ROLE = re.compile(rf"(?<![a-z])({_MASK_WORDS}|{_PHOTO_WORDS}|cp|man|class(es)?)(?![a-z])")
_MASK_ENDING = re.compile(rf"(?<![a-z])({_MASK_WORDS})([_. -]*\(?\d+\)?)?$")
_PHOTO_FOLDER = re.compile(r"image|imgs?(?![a-z])|photo|(?<![a-z])(raw|rgb)(?![a-z])", re.I)
# What Cellpose and LabelMe save beside the masks is neither a mask nor a photo.
_BY_PRODUCT = re.compile(r"_(flows|outlines|cp_outlines|cp_output|dp|dp_cp_masks|cellprob)$")
_BY_PRODUCT_FOLDER = re.compile(r"visuali[sz]ation|overlay", re.IGNORECASE)
_WORD = re.compile(r"[^_. -]+")
# A mask's name is its photo's, with up to this many more words, as in `a_dog_mask_2`.
_MAX_ADDED_WORDS = 4
# At least this share of a mask's pixels equal the next one. Noise keeps a photo far below it.
_FLAT_SHARE = 0.6

Layer = Literal["objects", "classes"]


class MaskFile(NamedTuple):
    """A mask, and what its path says apart from its photo's name."""

    path: Path
    image: str | None
    word: str  # It may name a class, as in `masks/dog/a.png` or `a_dog_2.png`.
    is_numbered: bool  # It may be one of a file for each object.
    layer: Layer | None  # A set may have a mask of each, as VOC does.
    page: int = 0


def find(folder: DatasetFolder) -> list[Path]:
    """List a folder's masks. It has none unless some photos are left besides."""
    if not folder.path.is_dir():
        return []
    images = [file for file in folder.file_names(*LOSSLESS, *_JPEG) if not is_by_product(file)]
    in_mask_folder = cache(lambda parent: _is_mask_folder(folder.folders_of(Path(parent, "file"))))
    named = {file for file in images if _MASK_ENDING.search(stem_of(file))}
    # Where the folders pair `images/label.png` with `masks/label.png`, that is only a photo's name.
    of_masks = {stem_of(file) for file in named if in_mask_folder(_parent(file))}
    outside = [file for file in named if not in_mask_folder(_parent(file))]
    of_photos = {
        stem_of(f) for f in outside if any(map(_PHOTO_FOLDER.search, folder.folders_of(f)))
    }
    named = {
        file for file in named if stem_of(file) not in of_masks or stem_of(file) not in of_photos
    }
    # Where photos and masks share a folder, that folder's name makes no photo a mask.
    mixed = {_parent(file) for file in named}
    placed = {f for f in images if _parent(f) not in mixed and in_mask_folder(_parent(f))}
    masks = named | placed or _pngs_beside_jpegs(images)
    has_photos = any(image not in masks and not is_by_product(image) for image in folder.images)
    return [Path(file) for file in images if file in masks] if has_photos else []


def label_images(path: Path) -> set[Path]:
    """The images in a folder that surely are labels, and no photos.

    A photo of a face mask may be named like one, so each must also belong to a photo, and be flat.
    """
    folder = DatasetFolder(path)
    files = find(folder)
    by_products = set(filter(is_by_product, folder.images)) if files else set()
    photos = folder.without_images({*map(str, files), *by_products})
    paired = [mask.path for mask in parse_mask_paths(photos, files, Problems()) if mask.image]
    masks = set(filter(_is_flat, paired))
    return masks.union(map(Path, by_products)) if masks else masks


def _is_flat(file: Path) -> bool:
    """Whether most pixels equal their neighbour. A file that cannot be read is left to fail."""
    try:
        values = read_mask_image(file, MAX_PIXELS).values
    except FileError:
        return False
    return bool((values[:, 1:] == values[:, :-1]).sum() >= _FLAT_SHARE * values[:, 1:].size)


def is_by_product(file: str) -> bool:
    folder_name = "".join(parts_of(file)[-2:-1])
    return bool(_BY_PRODUCT.search(stem_of(file)) or _BY_PRODUCT_FOLDER.search(folder_name))


def _parent(file: str) -> str:
    return file[: -len(Path(file).name)]


def _is_mask_folder(folders: tuple[str, ...]) -> bool:
    """Whether these nested folders hold masks. The innermost with a telling name decides."""
    for name in reversed(folders):
        if MASK_FOLDER.search(name) or "semantic" in name.lower():
            return not re.match(r"(un)?labell?ed", name, re.IGNORECASE)
        if _PHOTO_FOLDER.search(name):
            return False
    return False


def _pngs_beside_jpegs(images: list[str]) -> set[str]:
    """Find masks such as `a.png` beside `a.jpg`. A PNG that is the photo again is none."""
    photos = {file.rpartition(".")[0] for file in images if file.lower().endswith(_JPEG)}
    twins = [f for f in images if f.lower().endswith(".png") and f.rpartition(".")[0] in photos]
    try:
        values = read_mask_image(Path(twins[0]), MAX_PIXELS).values if twins else np.zeros(1)
    except FileError:  # Reading the set then names that file.
        return set(twins)
    counts = np.unique(values, return_counts=True)[1]
    return set(twins) if np.sort(counts)[-4:].sum() > 0.8 * values.size else set()


def parse_mask_paths(
    folder: DatasetFolder, files: Iterable[Path], problems: Problems
) -> list[MaskFile]:
    """Find each mask's photo among `folder.images`, and parse the rest of its path."""
    stems = set(map(stem_of, folder.images))
    uses = Counter(map(_without_role, stems))
    by_base = {_without_role(stem): stem for stem in stems if uses[_without_role(stem)] == 1}
    masks = []
    for file in files:
        with problems.reading(file):
            stem, in_own_folder = _photo_stem(folder, file, by_base)
            masks.append(_parse(folder, file, folder.closest_image(stem, file), in_own_folder))
    return masks


def _without_role(stem: str) -> str:
    """Drop words such as `img` and `mask`, so that `w0_img` and `w0_masks` become equal."""
    return "_".join(_WORD.findall(_ROLE.sub(" ", stem)))


def _photo_stem(folder: DatasetFolder, file: Path, by_base: dict[str, str]) -> tuple[str, bool]:
    """Find the stem of a mask's photo, and whether the mask is in a folder of that name."""
    stem, folders = stem_of(file), [parts_of(name)[0] for name in folder.folders_of(file)]
    for name in reversed(folders):
        if folder.has_stem(name) and not role_of(name) and not _ROLE.fullmatch(name):
            # In `masks/1/2.png` beside `images/1/2.png`, the 1 is only a batch of photos.
            namesake = stem != name and folder.has_stem(stem) and folder.closest_image(stem, file)
            if not (namesake and name in parts_of(namesake)[:-1]):
                return name, True
    ends = [word.end() for word in _WORD.finditer(stem)][::-1][: _MAX_ADDED_WORDS + 1]
    for start in (stem[:end] for end in ends):
        if folder.has_stem(start) or _without_role(start) in by_base:
            return start if folder.has_stem(start) else by_base[_without_role(start)], False
    return stem, False


def _parse(folder: DatasetFolder, file: Path, image: str | None, in_own_folder: bool) -> MaskFile:
    photo_folders = set(folder.folders_of(image)) if image else set()
    photo_stem = stem_of(image or file)
    folders = [
        name
        for name in folder.folders_of(file)
        if name not in photo_folders and parts_of(name)[0] != photo_stem and not role_of(name)
    ]
    words = _WORD.findall(re.sub(r"(?<=[a-zA-Z])(?=\d+$)", " ", file.stem))
    photo_words = _WORD.findall(re.sub(r"(?<=[a-z])(?=\d+$)", " ", photo_stem))
    for word in photo_words + _WORD.findall(photo_stem):
        same = [own for own in words if parts_of(own)[0] == word]
        if same:
            words.remove(same[0])
    rest = " ".join([*folders, *words]).lower()
    layer: Layer | None = "objects" if re.search(r"segmentationobject|inst", rest) else None
    layer = "classes" if re.search(r"segmentationclass|semantic|\bclass(es)?\b", rest) else layer
    words = [word for word in words if not _ROLE.fullmatch(word.lower())]
    is_numbered = not all(map(str.isalpha, words))
    # In a photo's own folder, a name such as `k7` or a hash is only an id.
    names = [name for name in folders if not _is_mask_folder((name,))]
    if not in_own_folder or re.fullmatch(r"(?i)[^\W\d]{3,}[_. -]?\d*", file.stem):
        names += filter(str.isalpha, words)
    return MaskFile(file, image, " ".join(names), is_numbered, layer)
