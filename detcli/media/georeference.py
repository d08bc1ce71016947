"""Where a map's pixels lie on the Earth. rasterio, of the `geo` extra, knows the projections."""

import logging
import math
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli.media.pixel_size import PixelSize

log = logging.getLogger(__name__)

LONGITUDE_LATITUDE = "OGC:CRS84"  # as GeoJSON has them
INSTALL_GEO = "In detcli's clone, run: pip install '.[geo]'"
_EQUATOR_RADIUS, _ECCENTRICITY_SQUARED = 6_378_137.0, 6.69437999014e-3  # of WGS 84
# A survey grid such as UTM is this true to scale. Web Mercator's metres are not.
_TRUE_TO_SCALE = 0.005

Points = NDArray[np.float64]  # (N, 2) of x and y


@dataclass(frozen=True, eq=False)
class Georeference:
    """A coordinate reference system (CRS), and the (3, 3) matrix from pixels to its coordinates."""

    crs: str
    matrix: NDArray[np.float64]
    size: tuple[int, int]  # the image's height and width

    def to_degrees(self, pixels: Points) -> Points:
        """The longitude and latitude of points in the image."""
        coordinates = pixels @ self.matrix[:2, :2].T + self.matrix[:2, 2]
        return _reprojected(coordinates, self.crs, LONGITUDE_LATITUDE)

    def to_pixels(self, points: Points, crs: str) -> Points:
        """Where in the image some points of any CRS lie."""
        inverse = np.linalg.inv(self.matrix)
        return _reprojected(points, crs, self.crs) @ inverse[:2, :2].T + inverse[:2, 2]

    def pixel_size(self) -> PixelSize | None:
        """The size on the ground of the middle pixel."""
        steps = np.array([[0, 0], [1, 0], [0, 1]], np.float64)
        middle, *neighbours = np.radians(self.to_degrees(steps + np.divide(self.size[::-1], 2)))
        flattened = 1 - _ECCENTRICITY_SQUARED * math.sin(middle[1]) ** 2
        east = _EQUATOR_RADIUS * math.cos(middle[1]) / flattened**0.5
        north = _EQUATOR_RADIUS * (1 - _ECCENTRICITY_SQUARED) / flattened**1.5
        on_ground = np.linalg.norm((neighbours - middle) * (east, north), axis=1)
        stated = np.linalg.norm(self.matrix[:2, :2], axis=0)
        # A GIS measures in the map's own metres, so those are kept where they are true.
        is_true = np.allclose(stated, on_ground, rtol=_TRUE_TO_SCALE, atol=0)
        width, height = (stated if is_true else on_ground).tolist()
        return PixelSize.of_sides(width, height, "m")


def read_georeference(path: Path) -> Georeference | None:
    """Read a GeoTIFF's. Gives None if it is on no map of the Earth, or rasterio is missing."""
    if (rasterio := _rasterio()) is None:
        return None
    # With one driver, no file can lead GDAL to another file or to the network.
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.open(path.absolute(), driver="GTiff") as file,
    ):
        crs, transform, size = file.crs, file.transform, file.shape
    if not crs or not (crs.is_projected or crs.is_geographic) or transform.is_identity:
        return None
    return Georeference(crs.to_wkt(), np.reshape(transform, (3, 3)), size)


def can_read_maps() -> bool:
    return _rasterio() is not None


@cache
def _rasterio() -> Any:
    try:
        import rasterio
    except ImportError:
        log.warning("Map coordinates and a map's pixel size need an extra. %s", INSTALL_GEO)
        return None
    return rasterio


def _reprojected(points: Points, source: str, target: str) -> Points:
    """Raises a `ValueError` for an unknown CRS, or for a point that has no place in one."""
    from rasterio._err import CPLE_BaseError
    from rasterio.warp import transform

    if source == target or not len(points):
        return points
    try:
        return np.column_stack(transform(source, target, *points.T))
    except CPLE_BaseError as error:
        raise ValueError(str(error)) from error
