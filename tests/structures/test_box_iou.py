import numpy as np
import pytest
import torch
import torchvision

from detcli.structures.box_iou import batched_nms


def random_boxes(random, count):
    corners = random.uniform(-10, 70, (count, 2))
    return np.float32(np.hstack([corners, corners + random.uniform(0.2, 50, (count, 2))]))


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
