"""The one path from pixels to detections, for `predict`, `eval` and validation alike."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from detcli.config.loader import Settings, with_settings
from detcli.config.model import InputSpec
from detcli.config.predict import PredictConfig
from detcli.config.schema import Config
from detcli.errors import UsageError, suggestion
from detcli.inference.onnx_network import FIXED_SETTINGS, open_onnx
from detcli.inference.tiling import in_image, merge_tiles, tiles_of
from detcli.inference.torch_network import Network, torch_network
from detcli.media.images import Pixels
from detcli.models.card import ModelCard
from detcli.models.devices import choose_device
from detcli.models.file import read_model, restore_model
from detcli.ops import paste_masks_to_rle
from detcli.structures.instances import Objects, object_array
from detcli.transforms.geometry import square_input
from detcli.transforms.preprocess import preprocess, square_of


class Result(NamedTuple):
    """An image's detections, and whether the cap on detections may have cut some off."""

    found: Objects
    reached_cap: bool


@dataclass(frozen=True)
class Pipeline:
    """Takes an image of any size through resizing or tiling, the network, and pasting masks."""

    network: Network
    card: ModelCard

    def detect(self, pixels: Pixels, score: float | None = None) -> Result:
        """`pixels` is (H, W, 3) of RGB. `score` replaces the model's threshold."""
        options, input = self.card.predict, self.card.model.input_spec
        if score is not None:
            options = options.replace(score=score)
        size = (pixels.shape[0], pixels.shape[1])
        if side := options.tile_side:
            tiles, square = tiles_of(size, side, options.overlap), square_input(input)
            crops = (square_of(pixels, *tile.window[:2], side, input) for tile in tiles)
            parts = [self._run(crop, square, options) for crop in crops]
            placed = [in_image(part, tile, size) for part, tile in zip(parts, tiles, strict=True)]
            found = merge_tiles(tiles, placed, options)
        else:
            parts = [found := self._run(pixels, input, options)]

        kept = (found.boxes[:, 2:] > found.boxes[:, :2]).all(1)
        if options.classes:  # An ONNX file from detcli 0.1 cannot leave out a class itself.
            kept &= np.array(options.wanted(self.card.classes))[found.labels]
        return Result(
            self._pasted(found[kept], size), max(map(len, parts)) >= options.detection_cap
        )

    def detection_cap(self, sizes: list[tuple[int, int]]) -> int:
        """The most detections that an image of one of these sizes can have: the cap is by tile."""
        options = self.card.predict
        if not (side := options.tile_side):
            return options.detection_cap
        counts = [len(tiles_of(size, side, options.overlap)) for size in set(sizes)]
        return options.detection_cap * max(counts, default=1)

    def _run(self, pixels: Pixels, input: InputSpec, options: PredictConfig) -> Objects:
        canvas, placement = preprocess(pixels, input)
        found = self.network(canvas, placement, options)
        return replace(found, boxes=placement.to_original(found.boxes))

    def _pasted(self, found: Objects, size: tuple[int, int]) -> Objects:
        if found.masks is None:
            return found
        masks, boxes = torch.from_numpy(found.masks), torch.from_numpy(found.boxes)
        aligned = self.card.model.has_aligned_masks
        return replace(found, masks=object_array(paste_masks_to_rle(masks, boxes, size, aligned)))


def open_pipeline(file: Path, device: str, settings: Settings) -> Pipeline:
    """Load a model file, with the `model` and `predict` keys of `settings` laid over its own."""
    if file.suffix.lower() == ".onnx":
        if fixed := [key for key in settings if key.startswith(FIXED_SETTINGS)]:
            raise UsageError(f"{fixed[0]} is fixed in {file}. Export it again with that --set.")
        network, card = open_onnx(file, device)
        return Pipeline(network, with_card_settings(card, settings))
    chosen = choose_device(device)
    tensors, card = read_model(file)
    card = with_card_settings(card, settings)
    return Pipeline(torch_network(restore_model(tensors, card, file), card.classes, chosen), card)


def with_card_settings(card: ModelCard, settings: Settings) -> ModelCard:
    own = {key: value for key, value in settings.items() if not key.startswith("data.")}
    config = with_settings(
        Config(model=card.model, predict=card.predict), own, ("model", "predict")
    )
    for name in config.predict.classes:
        if name not in card.classes:
            raise UsageError(f"The model has no class {name!r}; {suggestion(name, card.classes)}")
    return replace(card, model=config.model, predict=config.predict)
