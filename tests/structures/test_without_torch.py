"""What an exported model's results go through, against the ops that PyTorch's go through."""

import numpy as np
import pytest
import torch
import torchvision

from detcli import ops
from detcli.structures import rle
from detcli.structures.box_iou import batched_nms
from detcli.structures.paste_mask import paste_mask


def random_boxes(random, count):
    corners = random.uniform(-10, 70, (count, 2))
    return np.float32(np.hstack([corners, corners + random.uniform(0.2, 50, (count, 2))]))


@pytest.mark.parametrize("aligned", [True, False])
def test_pasting_sets_the_pixels_that_the_op_sets(aligned):
    random = np.random.default_rng(0)
    masks, boxes = random.random((60, 28, 28), np.float32), random_boxes(random, 60)
    wanted = ops.paste_masks(torch.tensor(masks), torch.tensor(boxes), (64, 80), aligned).numpy()
    found = [
        paste_mask(*each, (64, 80), aligned).to_rle(64, 80)
        for each in zip(masks, boxes, strict=True)
    ]
    assert wanted.sum() > 5000
    assert (np.stack(list(map(rle.decode, found))) != wanted).sum() <= 2  # from rounding


@pytest.mark.parametrize("count", [0, 1, 400])
@pytest.mark.parametrize("iou", [0, 0.5, 1])
def test_nms_keeps_what_torchvision_keeps(count, iou):
    random = np.random.default_rng(0)
    given = (
        random_boxes(random, count),
        random.normal(size=count).astype(np.float32),
        random.integers(3, size=count),
    )
    wanted = torchvision.ops.batched_nms(*map(torch.tensor, given), iou)
    assert batched_nms(*given, iou).tolist() == wanted.tolist()
