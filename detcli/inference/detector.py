"""A trained model, for Python programs."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image

from detcli.config.loader import Settings, data_settings
from detcli.errors import UsageError
from detcli.inference.frame_tiling import FrameTiling
from detcli.inference.load_pipeline import load_pipeline
from detcli.inference.locate_model import locate_model
from detcli.inference.pipeline import ImageFault, Pipeline
from detcli.inference.sources.find import many_sources, one_source
from detcli.inference.sources.in_memory import ImageLike
from detcli.results import drawing
from detcli.results.frame import Frame
from detcli.structures.instances import Instances, Objects

log = logging.getLogger(__name__)


class Detector:
    """A trained model, ready to predict. Get one from `detcli.load`. Threads may share it."""

    def __init__(self, pipeline: Pipeline, max_pixels: int) -> None:
        self._pipeline = pipeline
        self._decoding = pipeline.decode_options(max_pixels)

    @property
    def classes(self) -> list[str]:
        """The class names, which `Instances.labels` index."""
        return list(self._pipeline.card.classes)

    def predict(self, image: ImageLike, score: float | None = None) -> Objects:
        """The objects in one image, best first.

        `image` is a path, encoded bytes, a binary file, a PIL image, an (H, W, 3) RGB array or a
        (3, H, W) tensor. A model with other channels takes those. Boxes and masks are in the
        upright image's pixels. `score` replaces the model's threshold.
        """
        score = _checked_score(score)
        frame = self._first_frame(image)
        return _with_source(self._pipeline.detect(frame.pixels, score).found, frame)

    def predict_many(
        self, images: ImageLike | Iterable[ImageLike], score: float | None = None
    ) -> Iterator[Objects]:
        """The objects in each of some images, a folder or a video, in order and in batches.

        It reads a little ahead. An image that fails raises after the results before it.
        """
        return self._results(images, _checked_score(score))

    def draw(self, image: ImageLike, found: Objects) -> Image.Image:
        """A copy of the upright image, with the detections drawn as `detcli predict` draws them."""
        if not isinstance(found, Instances):
            raise UsageError(f"Cannot draw a {type(found).__name__}. Pass what `predict` gave.")
        frame = self._first_frame(image)
        masks = () if found.masks is None else found.masks
        if any(tuple(mask["size"]) != frame.size for mask in masks):
            raise UsageError("These masks are of an image of another size. Pass that image.")
        shown = drawing.shrunk_to_picture(found, frame)
        return Image.fromarray(drawing.draw(frame.picture, shown, found.classes or self.classes))

    def _first_frame(self, image: ImageLike) -> Frame:
        frame = next(one_source(image).frames(self._decoding))
        if frame.number is not None:
            name = frame.origin or "The image"
            log.warning(
                "%s has several frames, and this is the first. For all, use predict_many.", name
            )
        return frame._replace(number=None, seconds=None)

    def _results(self, images: object, score: float | None) -> Iterator[Objects]:
        failures: list[Exception] = []

        def until_a_failure() -> Iterator[Frame]:
            try:
                for source in many_sources(images):
                    for frame in source.frames(self._decoding):
                        # The caller may fill its array again while this frame waits for its batch.
                        yield (
                            frame if frame.origin else frame._replace(pixels=np.array(frame.pixels))
                        )
            except Exception as error:  # noqa: BLE001 - It is raised below, in its turn.
                failures.append(error)

        results = self._pipeline.detect_many(
            until_a_failure(),
            lambda frame: frame.pixels,
            score,
            tiling_of=FrameTiling(self._pipeline),
        )
        for frame, result in results:
            if isinstance(result, ImageFault):
                raise result
            yield _with_source(result.found, frame)
        if failures:
            raise failures[0]


def _with_source(found: Objects, frame: Frame) -> Objects:
    return replace(found, source=frame.origin or None, frame=frame.number, time=frame.seconds)


def _checked_score(score: Any) -> float | None:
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
    """Load a model file, a run folder's best model, a model by name, or else the last training's.

    `settings` are those of `--set`, such as `{"predict.tile": 640}`.
    """
    max_pixels = data_settings(settings or {}).max_pixels
    return Detector(load_pipeline(locate_model(model), device, settings or {}), max_pixels)
