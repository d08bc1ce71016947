import numpy as np
import pytest
import torch

from detcli import ops
from detcli.structures import rle
from detcli.structures.paste_mask import paste_mask
from tests.structures.test_box_iou import random_boxes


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
