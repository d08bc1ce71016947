"""SAM 2 (Ravi et al., 2024), which gives the mask of whatever a box is drawn around."""

from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from detcli.media.images import Pixels
from detcli.models.cuda_settings import ONE_NETWORK_AT_A_TIME
from detcli.models.hub.download import checkpoint_folder
from detcli.models.hub.transformers_loader import (
    architecture_in,
    config_of,
    from_pretrained,
    normalisation_in,
    using_transformers,
)
from detcli.structures.affine import for_opencv, scaling, translation
from detcli.structures.masks import Bitmap

# The decoder needs about 50 MB for each box.
_BOXES_AT_ONCE = 8


class Outline(NamedTuple):
    """A mask, which may be empty, and the IoU that SAM expects it to have with the true one."""

    mask: Bitmap
    quality: float


class SamSegmenter:
    """`name` is `hf:ID` or `hf:FOLDER`, of a SAM 2 checkpoint for images or for video."""

    def __init__(self, name: str, device: torch.device) -> None:
        folder = checkpoint_folder(name)
        with using_transformers(name, "Set predict.outline_model to a SAM 2 model.") as library:
            architecture = architecture_in(folder)
            if not architecture["model_type"].startswith("sam2"):
                raise ValueError(f"it is a {architecture['model_type']} model")
            parts = ("vision_config", "prompt_encoder_config", "mask_decoder_config")
            config = config_of({"model_type": "sam2", **{key: architecture[key] for key in parts}})
            self._network = from_pretrained(library.Sam2Model, folder, config).to(device)
            self._mean, self._std = map(torch.tensor, normalisation_in(folder))
        self._side, self._device = config.prompt_encoder_config.image_size, device

    @torch.inference_mode()
    def outlines(self, pixels: Pixels, boxes: NDArray[Any], margin: float) -> list[Outline]:
        """One for each of the boxes (N, 4). The image is encoded once, however many there are.

        A mask may reach past each edge of its box by `margin` of the box's side.
        """
        if not len(boxes):
            return []
        size, outlines = (pixels.shape[0], pixels.shape[1]), []
        prompts = torch.tensor(boxes * np.tile(self._side / np.array(size[::-1]), 2))
        with ONE_NETWORK_AT_A_TIME:
            features = self._network.get_image_embeddings(self._input(pixels))
            for first in range(0, len(boxes), _BOXES_AT_ONCE):
                rows = slice(first, first + _BOXES_AT_ONCE)
                output = self._network(
                    image_embeddings=features,
                    input_boxes=prompts[None, rows].float().to(self._device),
                    multimask_output=False,
                )
                logits, qualities = output.pred_masks[0, :, 0].cpu(), output.iou_scores[0, :, 0]
                outlines += [
                    Outline(_enlarged(own, box, margin, size), quality)
                    for own, box, quality in zip(
                        logits.numpy(), boxes[rows], qualities.tolist(), strict=True
                    )
                ]
        return outlines

    def _input(self, pixels: Pixels) -> torch.Tensor:
        """(1, 3, S, S). SAM 2 stretches every image to a square."""
        square = Image.fromarray(pixels).resize((self._side,) * 2, Image.Resampling.BILINEAR)
        normalised = (torch.tensor(np.asarray(square)) / 255 - self._mean) / self._std
        return normalised.permute(2, 0, 1)[None].to(self._device)


def _enlarged(
    logits: NDArray[np.float32], box: NDArray[Any], margin: float, size: tuple[int, int]
) -> Bitmap:
    """`logits` cover the whole image of that size. Only those around the box are enlarged."""
    reach = margin * (box[2:] - box[:2])
    left, top = np.floor(box[:2] - reach).clip(0, np.subtract(size[::-1], 1)).astype(int).tolist()
    right, bottom = np.ceil(box[2:] + reach).clip(0, size[::-1]).astype(int).tolist()
    to_window = translation(-left, -top) @ scaling(*np.divide(size, logits.shape)[::-1])
    window = cv2.warpAffine(
        logits,
        for_opencv(to_window),
        (max(right - left, 1), max(bottom - top, 1)),
        borderMode=cv2.BORDER_REPLICATE,
    )
    return Bitmap(window > 0, left, top).trimmed()
