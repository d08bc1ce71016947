"""A trained model, for Python programs."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detcli.config.data import MAX_PIXELS
from detcli.config.loader import Settings
from detcli.errors import UsageError
from detcli.inference.loading import open_pipeline
from detcli.inference.locate import locate_model
from detcli.inference.pipeline import Pipeline
from detcli.media import images
from detcli.structures.instances import Objects

ImageLike = str | os.PathLike[str] | Image.Image | NDArray[Any]


class Detector:
    """A trained model, ready to predict. Get one from `detcli.load`."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    @property
    def classes(self) -> list[str]:
        """The class names, which `Instances.labels` index."""
        return list(self._pipeline.card.classes)

    def predict(self, image: ImageLike, score: float | None = None) -> Objects:
        """The objects in a file, a PIL image or an (H, W, 3) RGB array, best first.

        Boxes and masks are in the upright image's pixels. `score` replaces the model's threshold.
        """
        if score is not None and not 0 <= score <= 1:
            raise UsageError(f"The score threshold must be from 0 to 1, not {score}.")
        return self._pipeline.detect(self._pixels(image), score).found

    def _pixels(self, image: ImageLike) -> images.Pixels:
        value_range = self._pipeline.card.model.input.value_range
        if isinstance(image, np.ndarray):
            return images.from_array(image, value_range)
        if isinstance(image, Image.Image):
            return images.from_pillow(image, value_range)
        if not isinstance(image, str | os.PathLike):
            kind = type(image).__name__
            raise UsageError(f"Cannot predict on a {kind}. Pass a path, a PIL image or an array.")
        images.warn_of_pages(Path(image), MAX_PIXELS)
        return images.read_image(Path(image), MAX_PIXELS, value_range)


def load(
    model: str | os.PathLike[str] | None = None,
    device: str = "auto",
    *,
    settings: Settings | None = None,
) -> Detector:
    """Load a model file, a run folder's best model, a model by name, or else the newest run's.

    `settings` are those of `--set`, such as `{"predict.tile": 640}`.
    """
    file = locate_model(model)
    return Detector(open_pipeline(file, device, settings or {}))
