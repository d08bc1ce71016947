"""Parsing a GeoJSON file into outlines and their classes, in the file's own coordinates."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detcli.datasets.checks.problems import Problems, parsing
from detcli.datasets.formats.shapes import warn_of_skipped
from detcli.io.text import read_json
from detcli.structures.mask_to_polygons import Ring

Polygon = list[Ring]  # its outline, and then its holes
QUPATH_CLASS = "classification"
# What QuPath and detcli write beside the class.
_NO_CLASSES = ("objectType", "object_type", "isLocked", "image", "id", "frame", "fid")


class Feature(NamedTuple):
    """One object. `fields` has those of its properties that could be a class."""

    polygons: list[Polygon]
    fields: dict[str, str]


class Layer(NamedTuple):
    """The objects of one file, and the coordinate reference system if the file names one."""

    features: list[Feature]
    crs: str | None
    is_from_qupath: bool


def read_layer(file: Path, problems: Problems) -> Layer:
    document = read_json(file)
    # QuPath may write a bare list of features, or a single one.
    entries = document if isinstance(document, list) else document.get("features", [document])
    features, skipped, is_from_qupath = [], Counter[str](), False
    for number, entry in enumerate(entries, start=1):
        with parsing(file, f"feature {number}"):
            properties = entry.get("properties") or {}
            is_from_qupath |= "objectType" in properties or "object_type" in properties
            shape = entry["geometry"] or {"type": "null"}
            if polygons := list(_polygons(shape)):
                features.append(Feature(polygons, _fields(properties)))
            else:
                skipped[shape["type"]] += 1
    warn_of_skipped(skipped, file, problems)
    named = document.get("crs") if isinstance(document, dict) else None
    crs = str(named["properties"]["name"]) if named else None
    # GDAL would take anything else for a file or a URL to fetch.
    if crs and not (crs.upper().startswith(("EPSG:", "URN:OGC:DEF:CRS:")) and "/" not in crs):
        raise ValueError(f"its crs, {crs:.60}, is no EPSG code")
    return Layer(features, crs, is_from_qupath)


def _polygons(shape: dict[str, Any]) -> Iterator[Polygon]:
    match shape["type"]:
        case "GeometryCollection":
            yield from (polygon for part in shape["geometries"] for polygon in _polygons(part))
        case "Polygon" if shape["coordinates"]:
            yield list(map(_ring, shape["coordinates"]))
        case "MultiPolygon":
            yield from (list(map(_ring, rings)) for rings in shape["coordinates"] if rings)


def _ring(positions: Any) -> Ring:
    """(K, 2), without the heights, and without the repeat of the first point."""
    points = np.array([(x, y) for x, y, *_ in positions], np.float64).reshape(-1, 2)
    if not len(points) or not np.isfinite(points).all():
        raise ValueError("a ring is empty, or has a coordinate that is no number")
    return points[:-1] if len(points) > 1 and (points[0] == points[-1]).all() else points


def _fields(properties: dict[str, Any]) -> dict[str, str]:
    fields = {
        key: str(value)
        for key, value in properties.items()
        if isinstance(value, str | int) and key not in _NO_CLASSES
    }
    if isinstance(given := properties.get(QUPATH_CLASS), dict):
        fields[QUPATH_CLASS] = str(given.get("name") or ": ".join(given.get("names", ())))
    return fields
