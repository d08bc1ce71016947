"""From a set's mask images to its objects."""

import logging
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detcli.config.data import DataConfig, MaskKind
from detcli.datasets.checks.problems import Problems
from detcli.datasets.discovery.folder import DiscoveredDataset
from detcli.datasets.formats import per_image
from detcli.datasets.formats.masks import decode, layout, strays
from detcli.datasets.formats.masks.encoding import MaskEncoding
from detcli.datasets.formats.masks.kind import MEANINGS, are_scattered, guess_kind
from detcli.datasets.formats.masks.labelmap import read_labelmap
from detcli.datasets.formats.masks.layout import MaskFile
from detcli.datasets.formats.masks.survey import MaskStats, mask_stats
from detcli.datasets.formats.per_image import Pair
from detcli.datasets.records import (
    UNNAMED_CLASS,
    ImageRecord,
    Labels,
    ObjectRecord,
    Splits,
    add_once,
)
from detcli.errors import FileError
from detcli.runtime.progress import with_progress
from detcli.runtime.threads import usable_cores
from detcli.structures.masks import Bitmap

log = logging.getLogger(__name__)


def read_splits(source: DiscoveredDataset, config: DataConfig, problems: Problems) -> Splits:
    folder, masks = source.folder, MaskSet(source, config, problems)
    pairs = per_image.add_unlabelled(
        folder, [Pair(own[0].path, own[0].image) for own in masks.groups]
    )
    groups = per_image.split_pairs(folder, pairs, problems, ["segmentation"])
    by_first_file = {own[0].path: own for own in masks.groups}

    def read_split(group: list[Pair]) -> Labels:
        classes = masks.classes
        records = per_image.read_pairs(
            folder, group, lambda file: masks.read(by_first_file[file]), problems
        )
        return Labels(records, classes, mask_kind=masks.kind, min_mask_area=masks.min_area)

    return {name: partial(read_split, group) for name, group in groups.items()}


class _Decoded(NamedTuple):
    """A mask file's values, as they are stored and as `rounded` to the levels of its set."""

    file: Path
    encoding: MaskEncoding
    values: decode.Values
    rounded: decode.Values


class MaskSet:
    """A dataset's masks. `groups` has the files of each photo. All are scanned on first use."""

    def __init__(self, source: DiscoveredDataset, config: DataConfig, problems: Problems) -> None:
        self._folder, self._config, self._problems = source.folder, config, problems
        masks = layout.parse_mask_paths(source.folder, source.mask_files, problems)
        masks = [page for mask in masks for page in self._pages(mask)]
        by_image = defaultdict(list)
        for mask in masks:
            by_image[mask.image or mask.path].append(mask)
        self.groups: list[list[MaskFile]] = list(by_image.values())
        self._labelmap = read_labelmap(source.folder, problems)
        # With a mask of objects and one of classes, the second only names the first's objects.
        layers = {mask.layer for mask in masks}
        has_both = "classes" in layers and len(layers) > 1
        self._semantic = [mask for mask in masks if has_both and mask.layer == "classes"]
        self._main = [mask for mask in masks if not (has_both and mask.layer == "classes")]
        words = Counter(mask.word for mask in self._main)
        self._words = sorted(words) if len(words) > 1 and "" not in words else []

    @property
    def classes(self) -> list[str]:
        encoding = self._semantic_encoding if self._semantic else self._encoding
        if self._semantic or self.kind == "classes":
            names = [*self._labelmap.classes, *map(encoding.class_of, encoding.values)]
            return list(dict.fromkeys(names))
        return self._words or [self._only_class]

    def read(self, files: list[MaskFile]) -> ImageRecord:
        """Read one photo's objects from its mask files."""
        semantic = [file for file in files if self._semantic and file.layer == "classes"]
        main = [file for file in files if not (self._semantic and file.layer == "classes")]
        names = self._decode(semantic[0], self._semantic_encoding) if semantic else None
        objects, sizes = [], set() if names is None else {names.values.shape}
        if names is not None and not main:
            objects = self._objects(names, "classes", "")
        unnumbered: dict[str, ImageRecord] = {}
        for file in main:
            image, word = self._decode(file, self._encoding), file.word if self._words else ""
            sizes.add(image.values.shape)
            own = self._objects(image, self.kind, word or self._only_class)
            # Numbered files each hold other objects. Two without a number are copies of one mask.
            if file.is_numbered or word not in unnumbered:
                objects += own
            if not file.is_numbered:
                add_once(unnumbered, word, ImageRecord(file.path, str(file.image), own))
        if len(sizes) > 1:
            cause = "and the other masks of its photo differ in size. Export them again."
            raise FileError(files[0].path, cause, "size-mismatch")
        if names is not None and main:
            for record in objects:
                record.name = self._class_under(record.mask, names.rounded) or self._only_class
        return ImageRecord(files[0].path, files[0].path.stem, objects, sizes.pop())

    @cached_property
    def _only_class(self) -> str:
        return self._labelmap.classes[0] if len(self._labelmap.classes) == 1 else UNNAMED_CLASS

    @cached_property
    def _encoding(self) -> MaskEncoding:
        # The values of a mask of objects are not those that the labelmap names.
        labelmap = self._labelmap._replace(entries=()) if self._semantic else self._labelmap
        return MaskEncoding(self._scan(self._main), labelmap, self._config.min_mask_area)

    @cached_property
    def _semantic_encoding(self) -> MaskEncoding:
        return MaskEncoding(self._scan(self._semantic), self._labelmap, self.min_area)

    @cached_property
    def kind(self) -> MaskKind:
        kind, encoding = self._config.masks, self._encoding
        has_several = any(sum(m.is_numbered for m in own) and len(own) > 1 for own in self.groups)
        meaning, is_vocs = None, self._are_in("SegmentationObject")
        if kind == "auto" and has_several and not self._semantic:
            kind, meaning = "instances", "each file is an object"
        elif (kind in ("auto", "classes") and self._semantic) or (kind == "auto" and is_vocs):
            # Where another mask gives the classes, these values can only be objects.
            kind = "regions" if are_scattered(encoding.files) else "instances"
        elif kind == "auto":
            kind = self._kind_of_values()
        log.info("Masks: %s (data.masks=%s)", meaning or MEANINGS[kind], kind)
        for warning in encoding.warnings:
            self._problems.warn("mask-kind", self._folder.path, warning)
        if encoding.void:
            message = "its masks have a value that outlines objects, as VOC's 255 does; skipped it."
            self._problems.warn("void-value", self._folder.path, message)
        unnamed = set(map(encoding.class_of, encoding.values)) - set(self._labelmap.classes)
        if kind == "classes" and unnamed:
            message = (
                "has no names for some values of its masks, so those stand for the classes. List "
                "them in a labelmap.txt, as `name:red,green,blue` or `number name` on each line."
            )
            self._problems.warn("no-class-names", self._folder.path, message)
        return kind

    @cached_property
    def min_area(self) -> int:
        """Regions of fewer pixels are strays."""
        if self._config.min_mask_area == "auto" and self.kind == "instances":
            return max(self._encoding.min_area, self._encoding.least_piece())
        return self._encoding.min_area

    def _kind_of_values(self) -> MaskKind:
        """Go by the names of the files and by the list of classes, and else by the masks."""
        encoding, layers = self._encoding, {mask.layer for mask in self._main}
        has_classes, unnamed = len(self._labelmap.classes) > 1, encoding.unnamed_values()
        are_named = has_classes and bool(encoding.values) and not unnamed
        if layers == {"classes"} or (are_named and layers != {"objects"}):
            return "classes"
        if has_classes and len(encoding.values) > 1:
            value = decode.default_class_name((unnamed or encoding.values)[0])
            message = (
                f"its list of classes was not used for the masks' values, such as {value}. If they "
                "are classes, pass --set data.masks=classes."
            )
            self._problems.warn("mask-kind", self._folder.path, message)
        kind, or_else = guess_kind(encoding, may_be_classes=layers != {"objects"})
        if kind == "classes" and self._config.class_field is None:
            return "regions"  # Classes are not to be guessed.
        if or_else:
            message = (
                "the values of its masks may be classes, or only tell objects apart. They are read "
                f"so that {MEANINGS[kind]}. To confirm that, pass --set data.masks={kind}; or else "
                f"={or_else}."
            )
            self._problems.warn("mask-kind", self._folder.path, message)
        return kind

    def _are_in(self, folder_name: str) -> bool:
        return all(folder_name in mask.path.parts for mask in self._main)

    def _scan(self, masks: list[MaskFile]) -> list[MaskStats]:
        def attempt(mask: MaskFile) -> MaskStats | None:
            with self._problems.reading(mask.path):
                return mask_stats(mask.path, self._config.max_pixels, mask.page)
            return None

        pool = ThreadPoolExecutor(usable_cores())
        try:
            results = with_progress(pool.map(attempt, masks), "Surveying masks", len(masks))
            stats = [each for each in results if each]
        finally:
            pool.shutdown(cancel_futures=True)
        if 2 * sum(each.is_photo for each in stats) > len(stats):
            message = (
                "and most files like it are named as masks, but look like photos. Name the folder "
                "or the file that the labelling tool exported."
            )
            self._problems.fail("photos-as-masks", masks[0].path, message)
        return stats

    def _pages(self, mask: MaskFile) -> list[MaskFile]:
        """Each page of a TIFF counts as a numbered file of its own."""
        try:
            count = decode.count_pages(mask.path, self._config.max_pixels)
        except FileError:  # The survey reports it.
            count = 1
        pages = [mask._replace(page=page, is_numbered=True) for page in range(count)]
        return pages if count > 1 else [mask]

    def _decode(self, file: MaskFile, encoding: MaskEncoding) -> _Decoded:
        values = decode.read_mask_image(file.path, self._config.max_pixels, file.page).values
        rounded = decode.quantise(values, encoding.levels) if encoding.levels else values
        return _Decoded(file.path, encoding, values, rounded)

    def _objects(self, image: _Decoded, kind: MaskKind, name: str) -> list[ObjectRecord]:
        encoding, objects, stray_count = image.encoding, [], 0
        # A soft edge between two values passes through others, which leaves thin rings of them.
        has_rings = kind != "binary" and len(encoding.levels) > 2
        for value, painted in _painted(image, kind):
            mask, count = strays.without_strays(painted, self.min_area)
            stray_count += 0 if has_rings else count
            if not mask.pixels.any():
                continue
            parts = [mask] if kind == "instances" else decode.connected_components(mask)
            parts = list(filter(decode.has_interior, parts)) if has_rings else parts
            own_name = encoding.class_of(value) if kind == "classes" else name
            objects += [ObjectRecord(own_name, mask=part) for part in parts]
        if stray_count:
            message = (
                f"has stray pixels, which were dropped: {stray_count} of its regions, each under "
                f"{self.min_area} pixels. To keep them, pass --set data.min_mask_area=1."
            )
            self._problems.warn("stray-pixels", image.file, message)
        return objects

    def _class_under(self, mask: object, names: decode.Values) -> str | None:
        """Find the class that most of an object's pixels have in the semantic mask."""
        assert isinstance(mask, Bitmap)
        left, top, right, bottom = mask.box().astype(int).tolist()
        encoding, under = self._semantic_encoding, names[top:bottom, left:right][mask.pixels]
        is_foreground = ~np.isin(under, list(encoding.background))
        values, counts = np.unique(under[is_foreground], return_counts=True)
        return encoding.class_of(float(values[counts.argmax()])) if len(values) else None


def _painted(image: _Decoded, kind: MaskKind) -> list[tuple[float, Bitmap]]:
    """Each value but the background's, with its pixels. In `binary`, all are the value 1."""
    encoding = image.encoding
    if kind != "binary":
        masks = dict(decode.bitmaps_by_value(image.rounded))
        values = sorted(masks.keys() - encoding.background, key=encoding.rank)
        return [(value, masks[value]) for value in values]
    pixels = ~np.isin(image.rounded, list(encoding.background))
    if len(encoding.levels) > 2 and encoding.background:
        pixels &= decode.within_soft_edges(image.values, image.rounded, max(encoding.background))
    return [(1, Bitmap(pixels))]
