"""SAM 2 (Ravi et al., 2024), which gives the mask of whatever a box is drawn around."""

from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from detcli.media.raster import Pixels
from detcli.models.cuda_settings import ONE_NETWORK_AT_A_TIME
from detcli.models.hub import transformers_loader
from detcli.models.hub.download import checkpoint_folder
from detcli.structures.affine import for_opencv, scaling, translation
from detcli.structures.masks import Bitmap

# The decoder needs about 50 MB for each box.
_BOXES_AT_ONCE = 8


class Outline(NamedTuple):
    """A mask, which may be empty, and the IoU that SAM expects it to have with the true one."""

    mask: Bitmap
    quality: float


class SamSegmenter:
    """Turns boxes into masks. `name` is the `hf:ID` or `hf:FOLDER` of a SAM 2 checkpoint."""

    def __init__(self, name: str, device: torch.device) -> None:
        folder = checkpoint_folder(name)
        with transformers_loader.using_transformers(
            name, "Set predict.outline_model to a SAM 2 model."
        ) as library:
            architecture = transformers_loader.read_architecture(folder)
            if not architecture["model_type"].startswith("sam2"):
                raise ValueError(f"it is a {architecture['model_type']} model")
            keys = ("vision_config", "prompt_encoder_config", "mask_decoder_config")
            parts = {key: architecture[key] for key in keys}
            config = transformers_loader.build_config({"model_type": "sam2", **parts})
            self._network = transformers_loader.from_pretrained(
                library.Sam2Model, folder, config
            ).to(device)
            self._mean, self._std = map(
                torch.tensor, transformers_loader.read_normalisation(folder)
            )
        self._side, self._device = config.prompt_encoder_config.image_size, device

    @torch.inference_mode()
    def outlines(self, pixels: Pixels, boxes: NDArray[Any], margin: float) -> list[Outline]:
        """Segment the object in each box (N, 4). The image is encoded once for all of them.

        A mask may reach past each edge of its box by `margin` of the box's side.
        """
        if not len(boxes):
            return []
        size, outlines = (pixels.shape[0], pixels.shape[1]), []
        prompts = torch.tensor(boxes * np.tile(self._side / np.array(size[::-1]), 2))
        with ONE_NETWORK_AT_A_TIME:
            features = self._network.get_image_embeddings(self._preprocess(pixels))
            for first in range(0, len(boxes), _BOXES_AT_ONCE):
                rows = slice(first, first + _BOXES_AT_ONCE)
                output = self._network(
                    image_embeddings=features,
                    input_boxes=prompts[None, rows].float().to(self._device),
                    multimask_output=False,
                )
                logits = output.pred_masks[0, :, 0].cpu().numpy()
                qualities = output.iou_scores[0, :, 0].tolist()
                for own, box, quality in zip(logits, boxes[rows], qualities, strict=True):
                    outlines.append(Outline(_upsample_mask(own, box, margin, size), quality))
        return outlines

    def _preprocess(self, pixels: Pixels) -> torch.Tensor:
        """Stretch an image to SAM 2's square and normalise it, giving (1, 3, S, S)."""
        square = Image.fromarray(pixels).resize((self._side,) * 2, Image.Resampling.BILINEAR)
        normalised = (torch.tensor(np.asarray(square)) / 255 - self._mean) / self._std
        return normalised.permute(2, 0, 1)[None].to(self._device)


def _upsample_mask(
    logits: NDArray[np.float32], box: NDArray[Any], margin: float, size: tuple[int, int]
) -> Bitmap:
    """Upsample and threshold the part around a box, of logits that cover the whole image."""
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
