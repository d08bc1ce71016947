"""From a set's mask images to its objects."""

import logging
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems
from detcli.datasets.discovery.folder import DiscoveredDataset
from detcli.datasets.formats.masks import decode, layout
from detcli.datasets.formats.masks.kinds import MEANINGS, Kind, Scheme, Survey, survey
from detcli.datasets.formats.masks.labelmap import read_legend
from detcli.datasets.formats.masks.layout import MaskFile
from detcli.datasets.formats.per_image_files import (
    Pair,
    read_pairs,
    split_by_folder,
    split_by_image_sets,
    with_unlabelled,
)
from detcli.datasets.records import (
    UNNAMED_CLASS,
    ImageRecord,
    Labels,
    ObjectRecord,
    Splits,
    add_once,
)
from detcli.errors import FileError
from detcli.runtime.progress import tracked
from detcli.runtime.threads import usable_cores
from detcli.structures.masks import Bitmap

log = logging.getLogger(__name__)


def read_splits(source: DiscoveredDataset, config: DataConfig, problems: Problems) -> Splits:
    folder, masks = source.folder, MaskSet(source, config, problems)
    pairs = with_unlabelled(folder, [Pair(own[0].path, own[0].image) for own in masks.groups])
    groups = split_by_image_sets(folder, pairs, "segmentation", problems) or split_by_folder(
        folder, pairs
    )
    by_first_file = {own[0].path: own for own in masks.groups}

    def read_split(group: list[Pair]) -> Labels:
        classes = masks.classes
        records = read_pairs(folder, group, lambda file: masks.read(by_first_file[file]), problems)
        return Labels(records, classes, mask_kind=masks.kind)

    return {name: partial(read_split, group) for name, group in groups.items()}


class MaskSet:
    """A dataset's masks. `groups` has the files of each photo. They are surveyed on first use."""

    def __init__(self, source: DiscoveredDataset, config: DataConfig, problems: Problems) -> None:
        self._folder, self._config, self._problems = source.folder, config, problems
        masks = layout.described(source.folder, source.mask_files, problems)
        by_image = defaultdict(list)
        for mask in masks:
            by_image[mask.image or mask.path].append(mask)
        self.groups: list[list[MaskFile]] = list(by_image.values())
        self._legend = read_legend(source.folder)
        # With a mask of objects and one of classes, the second only names the first's objects.
        has_both = {mask.layer for mask in masks} >= {"objects", "classes"}
        self._naming = [mask for mask in masks if has_both and mask.layer == "classes"]
        self._main = [mask for mask in masks if not (has_both and mask.layer == "classes")]
        words = Counter(mask.word for mask in self._main)
        self._words = sorted(words) if len(words) > 1 and "" not in words else []

    @property
    def classes(self) -> list[str]:
        scheme = self._naming_scheme if self._naming else self._scheme
        if self._naming or self.kind == "classes":
            return list(
                dict.fromkeys([*self._legend.classes, *map(scheme.class_of, scheme.values)])
            )
        return self._words or [self._only_class]

    def read(self, files: list[MaskFile]) -> ImageRecord:
        """One photo's objects, from its files."""
        is_naming = [bool(self._naming) and file.layer == "classes" for file in files]
        naming = [file for file, names in zip(files, is_naming, strict=True) if names]
        main = [file for file, names in zip(files, is_naming, strict=True) if not names]
        names = self._values(naming[0].path, self._naming_scheme) if naming else None
        objects, sizes = [], set() if names is None else {names.shape}
        if names is not None and not main:
            objects = self._objects(names, self._naming_scheme, "classes", "")
        unnumbered: dict[str, ImageRecord] = {}
        for file in main:
            values, word = self._values(file.path, self._scheme), file.word if self._words else ""
            sizes.add(values.shape)
            own = self._objects(values, self._scheme, self.kind, word or self._only_class)
            # Numbered files each hold other objects. Two without a number are copies of one mask.
            if file.is_numbered or word not in unnumbered:
                objects += own
            if not file.is_numbered:
                add_once(unnumbered, word, ImageRecord(file.path, str(file.image), own))
        if len(sizes) > 1:
            cause = "and the other masks of its photo differ in size. Export them again."
            raise FileError(files[0].path, cause, "size-mismatch")
        for record in objects if names is not None and main else ():
            record.name = self._name_under(record.mask, names) or self._only_class
        return ImageRecord(files[0].path, files[0].path.stem, objects, sizes.pop())

    @cached_property
    def _only_class(self) -> str:
        return self._legend.classes[0] if len(self._legend.classes) == 1 else UNNAMED_CLASS

    @cached_property
    def _scheme(self) -> Scheme:
        # The values of a mask of objects are not those that the legend names.
        legend = self._legend._replace(entries=()) if self._naming else self._legend
        return Scheme(self._surveys(self._main), legend)

    @cached_property
    def _naming_scheme(self) -> Scheme:
        return Scheme(self._surveys(self._naming), self._legend)

    @cached_property
    def kind(self) -> Kind:
        kind, scheme = self._config.masks, self._scheme
        has_several = any(sum(m.is_numbered for m in own) and len(own) > 1 for own in self.groups)
        meaning = None
        if kind == "auto" and has_several and not self._naming:
            kind, meaning = "instances", "each file is an object"
        elif kind == "auto" and (self._naming or self._are_in("SegmentationObject")):
            kind = "instances"
        elif kind == "auto":
            layers = {mask.layer for mask in self._main}
            hint: Kind | None = "instances" if layers == {"objects"} else None
            kind = scheme.kind("classes" if layers == {"classes"} else hint)
        log.info("Masks: %s (data.masks=%s)", meaning or MEANINGS[kind], kind)
        for doubt in scheme.doubts:
            self._problems.warn("mask-kind", self._folder.path, doubt)
        if scheme.void:
            message = "its masks have a value that outlines objects, as VOC's 255 does; skipped it."
            self._problems.warn("void-value", self._folder.path, message)
        if kind == "classes" and not set(map(scheme.class_of, scheme.values)) <= set(
            self._legend.classes
        ):
            message = (
                "has no names for some values of its masks, so those stand for the classes. List "
                "them in a labelmap.txt, as `name:red,green,blue` or `number name` on each line."
            )
            self._problems.warn("no-class-names", self._folder.path, message)
        return kind

    def _are_in(self, folder_name: str) -> bool:
        return all(folder_name in mask.path.parts for mask in self._main)

    def _surveys(self, masks: list[MaskFile]) -> list[Survey]:
        def attempt(mask: MaskFile) -> Survey | None:
            with self._problems.reading(mask.path):
                return survey(mask.path, self._config.max_pixels)
            return None

        pool = ThreadPoolExecutor(usable_cores())
        try:
            surveys = list(
                filter(None, tracked(pool.map(attempt, masks), "Surveying masks", len(masks)))
            )
        finally:
            pool.shutdown(cancel_futures=True)
        if 2 * sum(each.is_photo for each in surveys) > len(surveys):
            message = (
                "and most files like it are named as masks, but look like photos. Name the folder "
                "or the file that the labelling tool exported."
            )
            self._problems.fail("photos-as-masks", masks[0].path, message)
        return surveys

    def _values(self, file: Path, scheme: Scheme) -> decode.Values:
        values = decode.read_mask_image(file, self._config.max_pixels).values
        return decode.hardened(values, scheme.plain_values) if scheme.plain_values else values

    def _objects(
        self, values: decode.Values, scheme: Scheme, kind: Kind, name: str
    ) -> list[ObjectRecord]:
        if kind == "binary":
            foreground = Bitmap(~np.isin(values, list(scheme.background)))
            return [ObjectRecord(name, mask=region) for region in decode.regions(foreground)]
        objects = []
        for value, mask in sorted(
            decode.bitmaps_by_value(values), key=lambda pair: scheme.rank(pair[0])
        ):
            if value in scheme.background:
                continue
            parts = decode.regions(mask) if kind == "classes" else [mask]
            # A soft edge between two values passes through others, which leaves thin rings of them.
            parts = list(filter(decode.has_inside, parts)) if scheme.plain_values[2:] else parts
            own_name = scheme.class_of(value) if kind == "classes" else name
            objects += [ObjectRecord(own_name, mask=part) for part in parts]
        return objects

    def _name_under(self, mask: object, names: decode.Values | None) -> str | None:
        """The class that most of an object's pixels have in the mask of classes."""
        assert isinstance(mask, Bitmap) and names is not None
        left, top, right, bottom = mask.box().astype(int).tolist()
        scheme, under = self._naming_scheme, names[top:bottom, left:right][mask.pixels]
        values, counts = np.unique(
            under[~np.isin(under, list(scheme.background))], return_counts=True
        )
        return scheme.class_of(float(values[counts.argmax()])) if len(values) else None
