"""A trained model, for Python programs."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Real
from typing import Any

from PIL import Image

from detcli.config.loader import Settings
from detcli.errors import UsageError
from detcli.inference.load_pipeline import load_pipeline
from detcli.inference.locate_model import locate_model
from detcli.inference.pipeline import ImageFault, Pipeline
from detcli.inference.sources.in_memory import Given, ImageLike, many_images, one_image
from detcli.results import drawing
from detcli.structures.instances import Instances, Objects


class Detector:
    """A trained model, ready to predict. Get one from `detcli.load`. Threads may share it."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._value_range = pipeline, pipeline.card.model.input.value_range

    @property
    def classes(self) -> list[str]:
        """The class names, which `Instances.labels` index."""
        return list(self._pipeline.card.classes)

    def predict(self, image: ImageLike, score: float | None = None) -> Objects:
        """The objects in one image, best first.

        `image` is a path, encoded bytes, a binary file, a PIL image, an (H, W, 3) RGB array or a
        (3, H, W) tensor. Boxes and masks are in the upright image's pixels. `score` replaces the
        model's threshold.
        """
        score, given = _checked(score), one_image(image, self._value_range)
        return self._described(self._pipeline.detect(given.pixels, score).found, given)

    def predict_many(
        self, images: ImageLike | Iterable[ImageLike], score: float | None = None
    ) -> Iterator[Objects]:
        """The objects in each of some images, a folder or a video, in order and in batches.

        It reads a little ahead. An image that fails raises after the results before it.
        """
        return self._results(images, _checked(score))

    def draw(self, image: ImageLike, found: Objects) -> Image.Image:
        """A copy of the upright image, with the detections drawn as `detcli predict` draws them."""
        if not isinstance(found, Instances):
            raise UsageError(f"Cannot draw a {type(found).__name__}. Pass what `predict` gave.")
        pixels = one_image(image, self._value_range).pixels
        masks = () if found.masks is None else found.masks
        if any(tuple(mask["size"]) != pixels.shape[:2] for mask in masks):
            raise UsageError("These masks are of an image of another size. Pass that image.")
        return Image.fromarray(drawing.draw(pixels, found, found.classes or self.classes))

    def _results(self, images: object, score: float | None) -> Iterator[Objects]:
        failures: list[Exception] = []

        def until_a_failure() -> Iterator[Given]:
            try:
                yield from many_images(images, self._value_range)
            except Exception as error:  # noqa: BLE001 - It is raised below, in its turn.
                failures.append(error)

        results = self._pipeline.detect_many(until_a_failure(), lambda given: given.pixels, score)
        for given, result in results:
            if isinstance(result, ImageFault):
                raise result
            yield self._described(result.found, given)
        if failures:
            raise failures[0]

    def _described(self, found: Objects, given: Given) -> Objects:
        classes = self._pipeline.card.classes
        return replace(
            found, classes=classes, source=given.source, frame=given.frame, time=given.time
        )


def _checked(score: Any) -> float | None:
    if score is None:
        return None
    # NumPy's and PyTorch's numbers give Python's own with `item`.
    number = score.item() if getattr(score, "shape", None) in ((), (1,)) else score
    if not isinstance(number, Real) or not 0 <= float(number) <= 1:
        raise UsageError(f"The score threshold must be a number from 0 to 1, not {score!r}.")
    return float(number)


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
    return Detector(load_pipeline(file, device, settings or {}))
