"""Runs a model's detection stage with PyTorch."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from detcli.config.predict import PredictConfig
from detcli.models.interface import Images, Model
from detcli.models.optimize import optimize_for_inference
from detcli.structures.instances import Objects, to_numpy
from detcli.transforms.geometry import Placement

# From one preprocessed image (H, W, 3) to the detections in its pixels.
Network = Callable[[NDArray[np.float32], Placement, PredictConfig], Objects]


def torch_network(model: Model, classes: Sequence[str], device: torch.device) -> Network:
    """The network takes `model` over."""
    model = optimize_for_inference(model.to(device))

    @torch.inference_mode()
    def run(canvas: NDArray[np.float32], placement: Placement, options: PredictConfig) -> Objects:
        pixels = torch.from_numpy(canvas[None]).to(device).permute(0, 3, 1, 2)
        extents = torch.tensor([placement.extent], device=device)
        wanted = torch.tensor(options.wanted(classes), device=device) if options.classes else None
        return to_numpy(model.detect(Images(pixels, extents), options, wanted)[0])

    return run
