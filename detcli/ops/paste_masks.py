"""From a small mask over each box to masks of the image."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from detcli.ops import backend
from detcli.ops.arguments import check_boxes, check_device, check_floating, check_shape, dense
from detcli.ops.grid_sample import grid_sample
from detcli.structures.masks import Bitmap
from detcli.structures.rle import Rle

_THRESHOLD = 0.5


def paste_masks(
    masks: Tensor, boxes: Tensor, image_size: tuple[int, int], aligned: bool = True
) -> Tensor:
    """(N, H, W) of booleans, from probabilities (N, h, w) over boxes (N, 4) in an image of H, W.

    A mask is sampled bilinearly at the pixels' centres, and a pixel is set at 0.5 and above.
    Without `aligned`, the box is first grown and cut to whole pixels, as torchvision does.
    """
    masks, boxes = _check_and_align(masks, boxes, image_size, aligned)
    pasted = torch.zeros(len(masks), *image_size, dtype=torch.bool, device=masks.device)
    for image, (pixels, left, top) in zip(pasted, _windows(masks, boxes, image_size), strict=True):
        image[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
    return pasted


def paste_masks_to_rle(
    masks: Tensor, boxes: Tensor, image_size: tuple[int, int], aligned: bool = True
) -> list[Rle]:
    """As `paste_masks`, but straight to COCO's compressed RLE, with no image-sized array."""
    masks, boxes = (tensor.cpu() for tensor in _check_and_align(masks, boxes, image_size, aligned))
    height, width = map(int, image_size)
    kernels = backend.kernels_for("cpu")
    if kernels and not kernels.is_cuda:
        all_counts = kernels.paste_to_rle(masks, boxes, height, width)
        return [{"size": [height, width], "counts": counts} for counts in all_counts]
    windows = _windows(masks, boxes, image_size)
    return [
        Bitmap(pixels.numpy(), left, top).to_rle(height, width) for pixels, left, top in windows
    ]


def _check_and_align(
    masks: Tensor, boxes: Tensor, image_size: tuple[int, int], aligned: bool
) -> tuple[Tensor, Tensor]:
    check_boxes("boxes", boxes)
    check_shape("masks", masks, boxes.shape[0], "h", "w")
    check_floating("masks", masks)
    check_device("masks", masks, "boxes", boxes)
    if 0 in masks.shape[1:]:
        raise ValueError(f"masks must have rows and columns, not shape {tuple(masks.shape)}")
    if len(image_size) != 2 or min(image_size) < 1 or image_size[0] * image_size[1] >= 2**32:
        raise ValueError(
            f"image_size must be a height and a width, under 2**32 pixels, not {image_size}"
        )
    masks, boxes = dense(masks.detach(), torch.float32), dense(boxes.detach(), torch.float32)
    if aligned:
        return masks, boxes
    # torchvision resizes the mask, with a border of zeros, onto whole pixels. That is the aligned
    # rule on the box of those pixels.
    growth = boxes.new_tensor([(side + 2) / side for side in masks.shape[:0:-1]])
    centres, halves = (boxes[:, 2:] + boxes[:, :2]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2 * growth
    near, far = (centres - halves).trunc(), (centres + halves).trunc()
    return F.pad(masks, (1, 1, 1, 1)), torch.cat([near, torch.maximum(far, near) + 1], 1)


def _windows(
    masks: Tensor, boxes: Tensor, image_size: tuple[int, int]
) -> Iterator[tuple[Tensor, int, int]]:
    """Each mask's pixels within the part of the image that it reaches, and that part's corner."""
    near, far = boxes[:, :2], boxes[:, 2:]
    margins = (far - near) / boxes.new_tensor(masks.shape[:0:-1]) + 1
    limits = boxes.new_tensor([*image_size[::-1]] * 2)
    reach = torch.cat([near - margins, far + margins], 1).clamp(min=0).minimum(limits)
    usable = (boxes.isfinite().all(1) & (far > near).all(1))[:, None]
    windows = reach.where(usable, 0).nan_to_num(0).long().tolist()
    for mask, box, window in zip(masks, boxes, windows, strict=True):
        centres = [torch.arange(*window[i::2], device=box.device) + 0.5 for i in range(2)]
        x, y = ((centres[i] - box[i]) / (box[i + 2] - box[i]) * 2 - 1 for i in range(2))
        grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)
        yield grid_sample(mask[None, None], grid[None])[0, 0] >= _THRESHOLD, window[0], window[1]
