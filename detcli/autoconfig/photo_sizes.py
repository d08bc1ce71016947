"""Measures the sizes of the training photos, by which prediction later chooses to tile."""

import numpy as np

from detcli.autoconfig.statistics import LARGE_QUANTILE, DatasetStatistics
from detcli.config.photo_sizes import PhotoSizes
from detcli.datasets.dataset import Dataset


def measure_photo_sizes(dataset: Dataset) -> PhotoSizes:
    data = DatasetStatistics.of(dataset)
    long_sides = data.image_sizes.max(1)

    def photo_with(long_side: float) -> tuple[int, int]:
        height, width = data.image_sizes[np.argmax(long_sides == long_side)].tolist()
        return height, width

    usual = data.quantile(long_sides[data.object_images], 0.5)
    large = np.quantile(long_sides, LARGE_QUANTILE, method="inverted_cdf")
    shares = data.object_sizes.max(1) / long_sides[data.object_images]
    return PhotoSizes(
        usual=photo_with(usual),
        large=photo_with(max(float(large), usual)),
        object_side=round(usual * data.quantile(shares, LARGE_QUANTILE), 1),
        most_objects=data.most_objects_in_an_image,
    )
