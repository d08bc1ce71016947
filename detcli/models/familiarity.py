"""A compact description of the training photos, which tells whether another photo is like them.

A photo is summed up by the mean of each channel in a few layers of the backbone. Early layers
respond to blur and light, and late ones to content, so each layer is judged by itself. Nothing
here needs PyTorch, since an exported file is judged in the same way.
"""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

Floats = NDArray[np.floating[Any]]

_AXES = 16
# This share of the mean variance is added to each axis's, as so few photos underrate most axes.
_SHRINKAGE = 0.3
_FOLDS = 8
# However alike the training photos are, each layer's features may move by this share of their
# size. Saving a photo again, or moving what it shows, moves them by less.
_LEAST_LIMITS = (0.03, 0.06, 0.11, 0.15)
# A photo is blank if it has less than this share of the contrast of the flattest training photos.
_LEAST_CONTRAST = 0.5
# The features follow the photos' scale, so the description holds within this factor of it.
_MOST_RESCALING = 1.3


class Appearance(NamedTuple):
    """What one view of a photo looks like, without its padding."""

    means: Sequence[Floats]  # For each watched layer, (C,): each channel's mean positive part.
    contrast: float  # the standard deviation of its pixels, which go from 0 to 255

    @classmethod
    def of(cls, means: Sequence[Floats], pixels: NDArray[Any]) -> Self:
        step = max(min(pixels.shape[:2]) // 32, 1)
        return cls(means, float(pixels[::step, ::step].std(dtype=np.float32)))

    def features(self, layer: int) -> Floats:
        """The root evens out the channels, whose spread grows with their mean."""
        return np.sqrt(self.means[layer], dtype=np.float32)


class FeatureCloud(NamedTuple):
    """Where N views lie among one layer's C features, by their K principal axes."""

    centre: Floats  # (C,)
    axes: Floats  # (K, C)
    weights: Floats  # (K,): a step counts for less along an axis in which the views vary much
    points: Floats  # (N, K)

    @classmethod
    def fit(cls, features: Floats) -> Self:
        centre = features.mean(0)
        _, singular_values, axes = np.linalg.svd(features - centre, full_matrices=False)
        variances = np.square(singular_values) / len(features)
        floor = _SHRINKAGE * variances.sum() / len(centre) + 1e-12
        weights = floor / (variances[:_AXES] + floor)
        return cls(centre, axes[:_AXES], weights, (features - centre) @ axes[:_AXES].T)

    def distance(self, features: Floats) -> float:
        """A Mahalanobis distance from (C,) to the nearest view.

        It is not to the centre, so that a rare kind of photo, such as an empty one, is known too.
        """
        offset = features - self.centre
        point = self.axes @ offset
        off_axes = np.square(offset - point @ self.axes).sum()
        return float(np.sqrt(off_axes + (np.square(self.points - point) @ self.weights).min()))


@dataclass(frozen=True, eq=False)
class Familiarity:
    """What a model knows of the look of its training photos. It holds for one set of weights."""

    clouds: Sequence[FeatureCloud]  # one for each watched layer
    limits: Sequence[float]  # the greatest distance from each that is still familiar
    least_contrast: float
    input_side: int  # the long side of the network's input, when it was made

    @classmethod
    def fit(cls, views: Sequence[Appearance], photos: Sequence[int], input_side: int) -> Self:
        """Describe some views. `photos` says which photo each is of, and names two or more."""
        folds = np.unique(photos, return_inverse=True)[1] % _FOLDS
        margin = 1 + 2 / len(set(photos))  # Few photos give a less certain limit.
        clouds, limits = [], []
        for layer in range(len(views[0].means)):
            features = np.stack([view.features(layer) for view in views])
            clouds.append(FeatureCloud.fit(features))
            least = _LEAST_LIMITS[layer] * float(np.linalg.norm(clouds[-1].centre))
            limits.append(max(margin * _limit(features, folds), least))
        flattest = np.quantile([view.contrast for view in views], 0.01, method="lower")
        return cls(clouds, limits, _LEAST_CONTRAST * float(flattest), input_side)

    def is_unfamiliar(self, view: Appearance) -> bool:
        return view.contrast < self.least_contrast or any(
            cloud.distance(view.features(layer)) > self.limits[layer]
            for layer, cloud in enumerate(self.clouds)
        )

    def holds_at(self, input_side: int) -> bool:
        """Whether it can judge photos that are resized to this long side."""
        return 1 / _MOST_RESCALING <= input_side / self.input_side <= _MOST_RESCALING

    def to_text(self) -> str:
        """Its arrays as safetensors in Base64, for a file's metadata."""
        arrays: dict[str, Any] = {"limits": self.limits}
        arrays["scalars"] = self.least_contrast, self.input_side
        for layer, cloud in enumerate(self.clouds):
            arrays |= {f"{layer}.{name}": values for name, values in cloud._asdict().items()}
        plain = {name: np.ascontiguousarray(values, np.float32) for name, values in arrays.items()}
        return base64.b64encode(safetensors.numpy.save(plain)).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Raises a `ValueError` or a `KeyError` if the text is damaged."""
        try:
            arrays = safetensors.numpy.load(base64.b64decode(text, validate=True))
        except SafetensorError as error:
            raise ValueError(str(error)) from error
        limits, (least_contrast, input_side) = arrays["limits"].tolist(), arrays["scalars"].tolist()
        clouds = [
            FeatureCloud(*(arrays[f"{layer}.{name}"] for name in FeatureCloud._fields))
            for layer in range(len(limits))
        ]
        return cls(clouds, limits, least_contrast, int(input_side))


def _limit(features: Floats, folds: NDArray[np.intp]) -> float:
    """A distance that few new photos of the same kind exceed, found by cross-validation."""
    distances: list[float] = []
    for fold in np.unique(folds):
        others = FeatureCloud.fit(features[folds != fold])
        distances += map(others.distance, features[folds == fold])
    # The highest distances hang on single odd photos, so the tail is extrapolated from below.
    # For log-normal distances, this is their 98th percentile.
    median, high = np.quantile(distances, [0.5, 0.9]).tolist()
    return high * math.pow(high / max(median, 1e-12), 0.6)
