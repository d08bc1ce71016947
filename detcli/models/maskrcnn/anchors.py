"""The anchors of one pyramid level."""

from collections.abc import Sequence

import torch
from torch import Tensor

from detcli.ops.arguments import upload


def anchor_grid(
    level: Tensor, strides: tuple[int, int], size: float, ratios: Sequence[float], rounded: bool
) -> Tensor:
    """Make the anchors (H W A, 4) of a level (N, C, H, W), in the order of row, column and ratio.

    Anchors are centred on index times stride. `strides` is y, x, and a ratio is height / width.
    """
    heights = upload(torch.tensor(ratios, dtype=torch.float32), level.device).sqrt()
    halves = torch.stack([1 / heights, heights], 1) * size / 2
    halves = halves.round() if rounded else halves
    y, x = (torch.arange(level.shape[2 + i], device=level.device) * strides[i] for i in range(2))
    centres = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)[:, :, None]
    return torch.cat([centres - halves, centres + halves], -1).reshape(-1, 4)
