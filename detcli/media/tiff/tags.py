"""A TIFF's scale, time and place, which each program that writes one keeps in its own way."""

import math
import re
from pathlib import Path
from typing import Any

from defusedxml import ElementTree
from tifffile import RESUNIT, TiffFile, TiffPage

from detcli.media.georeference import read_georeference
from detcli.media.metadata import Metadata, exif_degrees, exif_time
from detcli.media.pixel_size import METRES, PixelSize

_SECONDS = {"ms": 1e-3, "msec": 1e-3, "s": 1, "sec": 1, "min": 60, "h": 3600, "hr": 3600}


def read_metadata(file: TiffFile, page: TiffPage, path: Path | None) -> Metadata:
    """`path` is None for a file in memory, whose map coordinates are then not read."""
    exif, gps = page.tags.valueof("ExifTag", {}), page.tags.valueof("GPSTag", {})
    georeference = read_georeference(path) if path and page.is_geotiff else None
    pixel_size = None
    if georeference:
        pixel_size = georeference.pixel_size()
    elif not page.is_geotiff:
        pixel_size = _declared_pixel_size(file, page)
        if not pixel_size and "FNumber" not in exif:  # A camera's resolution is only for printing.
            pixel_size = _pixel_size_of_resolution(page)
    return Metadata(
        pixel_size,
        georeference,
        exif_time(exif.get("DateTimeOriginal"), exif.get("OffsetTimeOriginal")),
        exif_degrees(_fractions(gps.get("GPSLatitude", ())), gps.get("GPSLatitudeRef")),
        exif_degrees(_fractions(gps.get("GPSLongitude", ())), gps.get("GPSLongitudeRef")),
    )


def read_interval(file: TiffFile) -> float | None:
    """The seconds between the time points of a stack, if it says."""
    ome, imagej = _ome_pixels(file), file.imagej_metadata or {}
    interval = float(ome.get("TimeIncrement") or imagej.get("finterval") or 0)
    unit = ome.get("TimeIncrementUnit") or imagej.get("tunit") or "s"
    return interval * _SECONDS[unit] if 0 < interval < math.inf and unit in _SECONDS else None


def read_nodata(page: TiffPage) -> float | None:
    text = page.tags.valueof("GDAL_NODATA")
    return float(text.replace(",", ".")) if text and text.strip() else None


def _declared_pixel_size(file: TiffFile, page: TiffPage) -> PixelSize | None:
    if width := (ome := _ome_pixels(file)).get("PhysicalSizeX"):
        height, unit = ome.get("PhysicalSizeY", width), ome.get("PhysicalSizeXUnit", "um")
        return PixelSize.of_sides(float(width), float(height), unit)
    if page.is_svs and (found := re.search(r"\bMPP = (\d*\.?\d+)", page.description)):
        return PixelSize.of_sides(float(found[1]), float(found[1]), "um")
    across, down = page.resolution
    unit = str((file.imagej_metadata or {}).get("unit", ""))
    size = PixelSize.of_sides(1 / across, 1 / down, unit) if across and down else None
    # ImageJ takes over the dots per inch that a photo claimed.
    return size if size and METRES[size.unit] != METRES["in"] else None


def _pixel_size_of_resolution(page: TiffPage) -> PixelSize | None:
    unit = {RESUNIT.INCH: "in", RESUNIT.CENTIMETER: "cm"}.get(page.resolutionunit)  # type: ignore[call-overload]
    return PixelSize.of_resolution(*page.resolution, unit) if unit else None


def _ome_pixels(file: TiffFile) -> dict[str, Any]:
    """The attributes that describe the first image of an OME-TIFF."""
    if not file.ome_metadata or file.series[0].kind != "ome":
        return {}
    element = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
    return {} if element is None else element.attrib


def _fractions(numbers: tuple[int, ...]) -> list[float]:
    pairs = zip(numbers[::2], numbers[1::2], strict=False)
    return [above / below if below else math.nan for above, below in pairs]
