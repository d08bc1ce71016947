"""GeoJSON: QuPath's, in pixels, and that of a GIS, in the coordinates of a map."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems
from detcli.datasets.dataset import IGNORED_REGION
from detcli.datasets.discovery.folder import DatasetFolder, DiscoveredDataset
from detcli.datasets.formats import class_field
from detcli.datasets.formats.geojson_features import QUPATH_CLASS, Feature, Layer, read_layer
from detcli.datasets.formats.per_image import Pair, pair_with_images, split_by_folders
from detcli.datasets.formats.shapes import bounding_box
from detcli.datasets.records import UNNAMED_CLASS, ImageRecord, Labels, ObjectRecord, Splits
from detcli.errors import FileError
from detcli.media.georeference import INSTALL_GEO, LONGITUDE_LATITUDE, Georeference, can_read_maps
from detcli.media.images import read_map_position
from detcli.structures.mask_to_polygons import Ring, join_rings

_FEATURE = r'"type"\s*:\s*"Feature(Collection)?"'
_QUPATH_IGNORED = "Ignore*"
_STRAIGHT = 0.05  # A rectangle's corners stray by less than this many pixels, through rounding.
_NOWHERE = (
    "has no image. Name it after its image or, if it is in map coordinates, put it beside the "
    "GeoTIFFs that it covers."
)


def find(folder: DatasetFolder) -> list[Path]:
    named_so = folder.label_files(".geojson", "")
    return sorted([*named_so, *folder.label_files(".json", _FEATURE, head_bytes=1 << 12)])


def read_splits(source: DiscoveredDataset, config: DataConfig, problems: Problems) -> Splits:
    """A file with no image of its own name labels all the maps that it covers."""
    folder, layers = source.folder, _Layers(source, config, problems)
    pairs = pair_with_images(folder, source.label_files)
    taken = {image for file, image in pairs if file}
    others = [image for image in folder.images if image not in taken]
    found = [pair for pair in pairs if pair.label_file and pair.image]
    for file in (file for file, image in pairs if file and not image):
        with problems.reading(file):
            found += [Pair(file, image) for image in layers.images_under(file, others)]
    labelled = {image for _, image in found}
    found += [pair for pair in pairs if not pair.label_file and pair.image not in labelled]

    def read_split(own: list[Pair]) -> Labels:
        records: dict[str, ImageRecord] = {}
        for file, image in own:
            assert image
            record = records.setdefault(image, ImageRecord(file, Path(image).name, path=image))
            if file:
                with problems.reading(file):
                    record.objects += layers.objects(file, image)
                    record.guessed_field = layers.guessed_field
        return Labels([records[image] for image in sorted(records)])

    return {name: partial(read_split, own) for name, own in split_by_folders(folder, found).items()}


class _Layers:
    """A dataset's files, each parsed once, since one may serve many images."""

    def __init__(self, source: DiscoveredDataset, config: DataConfig, problems: Problems) -> None:
        self._source, self._config, self._problems = source, config, problems
        self._layer: Callable[[Path], Layer] = cache(partial(read_layer, problems=problems))
        self._position = cache(lambda image: read_map_position(Path(image)))
        self._in_pixels = cache(self._placed)
        self.guessed_field: str | None = None

    def images_under(self, file: Path, images: list[str]) -> list[str]:
        maps = [image for image in images if self._position(image)]
        covered = [image for image in maps if self._in_pixels(file, image)]
        if covered or (len(images) == 1 and not maps):
            return covered or images
        raise FileError(
            file, _NOWHERE if can_read_maps() else f"{_NOWHERE} {INSTALL_GEO}", "missing-image"
        )

    def objects(self, file: Path, image: str) -> list[ObjectRecord]:
        features = self._in_pixels(file, image)
        if not features and self._layer(file).features:
            cause = f"has no object inside {image}. Check that the two have the right CRS."
            raise FileError(file, cause, "box-outside-image")
        are_boxes = all(map(_is_rectangle, features))
        return [self._record(feature, are_boxes) for feature in features]

    def _placed(self, file: Path, image: str) -> list[Feature]:
        """The features that lie on an image, in its pixels."""
        layer, position = self._layer(file), self._position(image)
        if position is None or layer.is_from_qupath:
            if position is None and (layer.crs or _are_degrees(layer)):
                remedy = "Use the GeoTIFF." if can_read_maps() else INSTALL_GEO
                cause = f"is in map coordinates, and those of {image} are not known. {remedy}"
                raise FileError(file, cause, "malformed-labels")
            return layer.features
        # The standard says degrees, but many programs write the map's own coordinates.
        points = [
            ring for feature in layer.features for rings in feature.polygons for ring in rings
        ]
        could_be_degrees = all((np.abs(ring) <= (180, 90)).all() for ring in points)
        crs = layer.crs or (LONGITUDE_LATITUDE if could_be_degrees else position.crs)
        return _on_map(layer.features, crs, position)

    def _record(self, feature: Feature, is_box: bool) -> ObjectRecord:
        name = feature.fields.get(self._field or "") or UNNAMED_CLASS
        name = IGNORED_REGION if name == _QUPATH_IGNORED else name
        if is_box:
            return ObjectRecord(name, box=bounding_box(feature.polygons[0][0]))
        rings = [join_rings(outline, holes) for outline, *holes in feature.polygons]
        return ObjectRecord(name, mask=[ring.ravel().tolist() for ring in rings])

    @cached_property
    def _field(self) -> str | None:
        """The property that holds the class, in all the files alike."""
        features: list[Feature] = []
        is_from_qupath, place = False, self._source.folder.path
        for file in self._source.label_files:
            with self._problems.reading(file):
                features += self._layer(file).features
                is_from_qupath |= self._layer(file).is_from_qupath
        keys = dict.fromkeys(key for feature in features for key in feature.fields)
        fields = {key: [feature.fields.get(key, "") for feature in features] for key in keys}
        setting = self._config.class_field
        if setting != "auto":
            return class_field.named_field(fields, setting, place, self._problems)
        if is_from_qupath or "class" in fields:
            return QUPATH_CLASS if is_from_qupath else "class"
        field = class_field.guess_field(fields)
        if field is None or class_field.are_ids(fields[field]):
            return None
        class_field.report_guess(field, fields, place, self._problems)
        self.guessed_field = field
        return field


def _on_map(features: list[Feature], crs: str, position: Georeference) -> list[Feature]:
    rings = [ring for feature in features for polygon in feature.polygons for ring in polygon]
    if not rings:
        return []
    # One call for all, since setting up a projection costs far more than a point does.
    points = position.to_pixels(np.concatenate(rings), crs).round(3)
    moved = iter(np.split(points, np.cumsum(list(map(len, rings)))[:-1]))
    placed = [
        feature._replace(polygons=[[next(moved) for _ in polygon] for polygon in feature.polygons])
        for feature in features
    ]

    def is_on_map(outline: Ring) -> bool:
        return bool((outline.max(0) > 0).all() and (outline.min(0) < position.size[::-1]).all())

    return [own for own in placed if any(is_on_map(polygon[0]) for polygon in own.polygons)]


def _are_degrees(layer: Layer) -> bool:
    """Whether all objects would be far smaller than a pixel."""
    outlines = [polygon[0] for feature in layer.features for polygon in feature.polygons]
    return bool(outlines) and all(np.ptp(outline, axis=0).max() < 0.1 for outline in outlines)


def _is_rectangle(feature: Feature) -> bool:
    (outline, *holes), *others = feature.polygons
    sides = np.abs(outline - np.roll(outline, 1, axis=0))
    return len(outline) == 4 and not holes and not others and bool((sides.min(1) < _STRAIGHT).all())
