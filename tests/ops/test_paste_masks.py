import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from pycocotools import mask as coco_mask
from torchvision.models.detection.roi_heads import paste_masks_in_image

from detcli import ops
from tests.ops.inputs import clustered_boxes, seeds, uniform, with_wild_values

SIZE = (61, 83)


def blobs(count, seed=0):
    return F.interpolate(uniform(count, 1, 5, 5, seed=seed), 28, mode="bilinear")[:, 0]


def decoded(rles):
    return torch.from_numpy(np.stack([coco_mask.decode(rle) for rle in rles])).bool()


def assert_same_but_for_rounding(masks, wanted):
    assert wanted.sum() > 1000
    assert (masks.cpu() != wanted).sum() <= 2


@pytest.mark.parametrize("paste", [ops.paste_masks, lambda *a: decoded(ops.paste_masks_to_rle(*a))])
def test_pasting_follows_both_conventions(device, paste):
    masks, boxes = blobs(40), ops.clip_boxes(clustered_boxes(800, extent=90)[:40], (60, 82))
    theirs = paste_masks_in_image(masks[:, None], boxes, SIZE)[:, 0] >= 0.5
    assert_same_but_for_rounding(paste(masks.to(device), boxes.to(device), SIZE, False), theirs)

    boxes = clustered_boxes(800, extent=90)[:40]
    centres = (
        torch.stack(torch.meshgrid(torch.arange(83), torch.arange(61), indexing="xy"), -1) + 0.5
    )
    near, far = boxes[:, None, None, :2], boxes[:, None, None, 2:]
    sampled = F.grid_sample(
        masks[:, None], (centres - near) / (far - near) * 2 - 1, align_corners=False
    )
    assert_same_but_for_rounding(
        paste(masks.to(device), boxes.to(device), SIZE), sampled[:, 0] >= 0.5
    )


def test_the_rle_is_the_very_string_that_pycocotools_writes(device):
    masks = torch.cat([blobs(3), torch.ones(2, 28, 28), torch.zeros(1, 28, 28)])
    boxes = torch.tensor([[-9.0, -9, 99, 99], [5, 0, 30, 61], [70, 50, 90, 70]]).repeat(2, 1)
    for rle in ops.paste_masks_to_rle(masks.to(device), boxes.to(device), SIZE):
        assert rle["counts"] == coco_mask.encode(coco_mask.decode(rle))["counts"].decode()


@given(seeds)
def test_wild_boxes_paste_alike_densely_and_to_rle(device, seed):
    masks, boxes = (
        blobs(6, seed).to(device),
        with_wild_values(clustered_boxes(6, seed, extent=80), seed).to(device),
    )
    dense = ops.paste_masks(masks, boxes, SIZE).cpu()
    assert (dense != decoded(ops.paste_masks_to_rle(masks, boxes, SIZE))).sum() <= 2
    assert not dense[~boxes.cpu().isfinite().all(1)].any()
