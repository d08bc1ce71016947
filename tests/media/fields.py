"""Made-up images of a microscope, and maps."""

import numpy as np
import rasterio
from rasterio.transform import Affine

SPOTS = [(10, 8, 22, 18), (40, 30, 56, 44), (70, 12, 80, 24)]  # x1, y1, x2, y2
UTM = Affine(0.1, 0, 404_211.9, 0, -0.1, 3_285_142.9)


def field(spots=SPOTS, ground=150, bright=1200, noise=5, seed=0, size=(64, 96)):
    values = np.full(size, float(ground))
    for x1, y1, x2, y2 in spots:
        values[y1:y2, x1:x2] = bright
    return (values + np.random.default_rng(seed).normal(0, noise, size)).round().astype(np.uint16)


def write_map(path, values, crs="EPSG:32617", transform=UTM, **options):
    """`values` is (H, W) or (H, W, C)."""
    bands = np.atleast_3d(values).transpose(2, 0, 1)
    count, height, width = bands.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    shape = {"width": width, "height": height, "count": count, "dtype": bands.dtype}
    with rasterio.open(
        path, "w", "GTiff", crs=crs, transform=transform, **shape, **options
    ) as file:
        file.write(bands)
    return path
