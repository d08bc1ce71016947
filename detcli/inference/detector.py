"""The one path from pixels to detections, for `predict`, `eval` and validation alike."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from detcli.config.data import MAX_PIXELS
from detcli.config.loader import Settings, with_settings
from detcli.config.predict import PredictConfig
from detcli.config.schema import Config
from detcli.data import images
from detcli.data.geometry import Placement
from detcli.data.images import Pixels
from detcli.data.preprocess import preprocess
from detcli.errors import UsageError
from detcli.instances import Objects, object_array, to_numpy
from detcli.models.acceleration import for_inference
from detcli.models.card import ModelCard
from detcli.models.devices import choose_device
from detcli.models.file import read_model, restore_model
from detcli.models.interface import Images, Model
from detcli.ops import paste_masks_to_rle
from detcli.results.runs import find_model

# From a preprocessed image (H, W, 3) to detections in its pixels.
Network = Callable[[NDArray[np.float32], Placement, PredictConfig], Objects]


class Detector:
    """A trained model, ready to predict. Get one from `detcli.load`."""

    def __init__(self, network: Network, card: ModelCard) -> None:
        self._network, self._card = network, card

    @property
    def classes(self) -> list[str]:
        """The class names, which `Instances.labels` index."""
        return list(self._card.classes)

    def predict(
        self, image: str | os.PathLike[str] | Image.Image | NDArray[Any], score: float | None = None
    ) -> Objects:
        """The objects in a file, a PIL image or an (H, W, 3) RGB array, best first.

        Boxes and masks are in the upright image's pixels. `score` replaces the model's threshold.
        """
        options = self._card.predict
        if score is not None:
            if not 0 <= score <= 1:
                raise UsageError(f"The score threshold must be from 0 to 1, not {score}.")
            options = options.model_copy(update={"score": float(score)})
        canvas, placement = preprocess(self._pixels(image), self._card.model.input)
        found = self._network(canvas, placement, options)
        boxes = placement.to_original(found.boxes)
        found = replace(found, boxes=boxes)[(boxes[:, 2:] > boxes[:, :2]).all(1)]
        if found.masks is None:
            return found
        masks, boxes = torch.from_numpy(found.masks), torch.from_numpy(found.boxes)
        aligned = getattr(self._card.model, "convention", "aligned") == "aligned"
        pasted = paste_masks_to_rle(masks, boxes, placement.original, aligned)
        return replace(found, masks=object_array(pasted))

    def _pixels(self, image: str | os.PathLike[str] | Image.Image | NDArray[Any]) -> Pixels:
        value_range = self._card.model.input.value_range
        if isinstance(image, np.ndarray):
            return images.from_array(image, value_range)
        if isinstance(image, Image.Image):
            return images.from_pillow(image, value_range)
        if not isinstance(image, str | os.PathLike):
            kind = type(image).__name__
            raise UsageError(f"Cannot predict on a {kind}. Pass a path, a PIL image or an array.")
        pixels = images.read_image(Path(image), MAX_PIXELS, value_range)
        images.warn_of_pages(Path(image), MAX_PIXELS)
        return pixels


def load(model: str | os.PathLike[str] | None = None, device: str = "auto") -> Detector:
    """Load a model file, a run folder's best model or, with neither, that of the newest run."""
    return open_model(find_model(None if model is None else Path(model)), device, {})[0]


def open_model(file: Path, device: str, settings: Settings) -> tuple[Detector, ModelCard]:
    """Load a model file, with the `model` and `predict` keys of `settings` laid over its own."""
    chosen = choose_device(device)
    tensors, card = read_model(file)
    own = {key: value for key, value in settings.items() if not key.startswith("data.")}
    config = with_settings(
        Config(model=card.model, predict=card.predict), own, ("model", "predict")
    )
    card = replace(card, model=config.model, predict=config.predict)
    return detector_of(restore_model(tensors, card, file), card, chosen), card


def detector_of(model: Model, card: ModelCard, device: torch.device) -> Detector:
    """The detector takes `model` over."""
    model = for_inference(model, device)

    @torch.inference_mode()
    def network(
        canvas: NDArray[np.float32], placement: Placement, options: PredictConfig
    ) -> Objects:
        pixels = torch.from_numpy(canvas[None]).to(device).permute(0, 3, 1, 2)
        extents = torch.tensor([placement.extent], device=device)
        return to_numpy(model.detect(Images(pixels, extents), options)[0])

    return Detector(network, card)
