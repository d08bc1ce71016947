import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from detcli import ops
from detcli.ops.boxes import pairwise_iou
from detcli.ops.iou import match_batch
from tests.ops.inputs import clustered_boxes, dtypes, seeds, spread_out, with_wild_values


@pytest.mark.parametrize(("rows", "columns"), [(0, 3), (3, 0), (5, 13), (300, 200)])
def test_box_iou_is_torchvisions(device, rows, columns):
    first, second = clustered_boxes(rows + columns).split([rows, columns])
    ious = ops.box_iou(first.to(device), second.to(device))
    assert_close(ious.cpu(), torchvision.ops.box_iou(first, second))


def test_box_iou_has_torchvisions_gradient():
    boxes = clustered_boxes(12).requires_grad_()
    ours, theirs = (
        torch.autograd.grad(iou(boxes[:6], boxes[6:]).sum(), boxes)
        for iou in (ops.box_iou, torchvision.ops.box_iou)
    )
    assert_close(ours, theirs)


def test_empty_and_reversed_boxes_overlap_nothing(device):
    boxes = torch.tensor([[1, 1, 1, 1], [4, 4, 0, 0], [0, 0, 4, 4]], device=device)
    assert ops.box_iou(boxes, boxes).tolist() == [[0, 0, 0], [0, 0, 0], [0, 0, 1]]


@given(seeds, st.integers(0, 40), dtypes)
def test_box_iou_of_any_values_is_the_references(device, seed, count, dtype):
    boxes = with_wild_values(clustered_boxes(count, seed, dtype), seed)
    on_device = spread_out(boxes.to(device))
    assert_close(ops.box_iou(on_device, on_device).cpu(), pairwise_iou(boxes, boxes))


@given(seeds, st.integers(0, 900), st.integers(0, 30), dtypes, st.booleans())
def test_matching_agrees_with_the_whole_matrix(
    device, seed, anchor_count, object_count, dtype, wild
):
    boxes = (clustered_boxes(anchor_count + object_count, seed, dtype) / 8).round()  # with ties
    anchors, objects = (with_wild_values(boxes, seed) if wild else boxes).split(
        [anchor_count, object_count]
    )
    # A first row and column of zeros stand for "none".
    matrix = torch.nn.functional.pad(pairwise_iou(anchors, objects), (1, 0, 1, 0))
    ious, indices, is_best = (
        t.cpu() for t in ops.match_boxes(anchors.to(device), objects.to(device))
    )
    assert_close(ious, matrix.amax(1)[1:])
    assert indices.tolist() == (matrix.argmax(1)[1:] - 1).tolist()
    assert is_best.tolist() == ((matrix == matrix.amax(0)) & (matrix > 0)).any(1)[1:].tolist()


@pytest.mark.parametrize("shared", [False, True])
def test_a_batch_is_matched_as_each_of_its_images_is(device, shared):
    boxes = clustered_boxes(3 * 310).view(3, 310, 4).to(device)
    anchors, objects = (
        boxes[:1, :300].expand(3, -1, -1) if shared else boxes[:, :300],
        boxes[:, 300:],
    )
    found = match_batch(anchors, objects)
    for image in range(3):
        ious = torchvision.ops.box_iou(anchors[image].cpu(), objects[image].cpu())
        torch.testing.assert_close(found[0][image].cpu(), ious.amax(1))
        wanted = ops.match_boxes(anchors[image], objects[image])
        torch.testing.assert_close([column[image] for column in found], list(wanted))
    assert (found[1][1:] >= 0).any()
