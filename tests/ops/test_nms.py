import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from detcli import ops
from detcli.ops.nms import nms_sorted
from detcli.ops.reference import nms as reference
from tests.ops.inputs import clustered_boxes, dtypes, seeds, spread_out, uniform, with_wild_values


@pytest.mark.parametrize("count", [0, 1, 9, 700, 4500])
@pytest.mark.parametrize("threshold", [0, 0.2, 0.7, 1])
def test_nms_keeps_what_torchvision_keeps(device, count, threshold):
    boxes, scores = clustered_boxes(count), uniform(count)
    kept = ops.nms(boxes.to(device), scores.to(device), threshold)
    assert kept.tolist() == torchvision.ops.nms(boxes, scores, threshold).tolist()


def test_batched_nms_is_nms_within_each_group(device):
    boxes, scores, groups = clustered_boxes(9000), uniform(9000), torch.arange(9000) % 7 - 3
    members = [torch.nonzero(groups == group)[:, 0] for group in groups.unique()]
    wanted = torch.cat([m[torchvision.ops.nms(boxes[m], scores[m], 0.5)] for m in members])
    kept = ops.batched_nms(boxes.to(device), scores.to(device), groups.to(device), 0.5)
    assert kept.tolist() == wanted[scores[wanted].argsort(descending=True)].tolist()


def test_suppression_needs_an_iou_strictly_above_the_threshold(device):
    boxes = torch.tensor([[0.0, 0, 2, 1], [0, 0, 1, 1]], device=device)
    scores = torch.tensor([0.9, 0.8], device=device)
    assert ops.nms(boxes, scores, 0.5).tolist() == [0, 1]
    assert ops.nms(boxes, scores, 0.5 - 1e-12).tolist() == [0]


def test_the_lower_index_wins_among_equal_scores(device):
    boxes = torch.tensor([[9.0, 9, 12, 12], [0, 0, 5, 5], [0, 0, 5, 5]], device=device)
    assert ops.nms(boxes, boxes.new_tensor([-1, -0.0, 0.0]), 0.5).tolist() == [1, 0]


def test_groups_are_compared_by_id_however_large(device):
    boxes = torch.tensor([[0.0, 0, 1, 1]] * 3, device=device)
    scores = boxes.new_tensor([3, 2, 1])
    for ids in ([2**60, 2**60 + 1, 2**60], [0.25, 0.5, 0.25]):
        assert ops.batched_nms(boxes, scores, torch.tensor(ids).to(device), 0.5).tolist() == [0, 1]


def test_nan_scores_and_non_finite_boxes_are_dropped(device):
    boxes = torch.tensor([[0, 0, 1, 1], [0, 0, torch.inf, 1], [torch.nan, 0, 1, 1], [0, 0, 1, 1]])
    scores = torch.tensor([torch.nan, 0.9, 0.8, 0.1])
    assert ops.nms(boxes.to(device), scores.to(device), 0.5).tolist() == [3]


@given(seeds, st.integers(0, 600), st.floats(-0.1, 1), dtypes, st.booleans())
def test_any_input_gives_what_the_reference_gives(device, seed, count, threshold, dtype, wild):
    boxes, scores = clustered_boxes(count, seed, dtype), (uniform(count, seed=seed) * 50).round()
    if wild:
        boxes, scores = with_wild_values(boxes, seed), with_wild_values(scores, seed)
    groups = torch.arange(count) % (1 + seed % 3)
    arguments = (spread_out(tensor.to(device)) for tensor in (boxes, scores, groups))
    wanted = reference.nms(boxes, scores, groups, threshold)
    assert ops.batched_nms(*arguments, threshold).tolist() == wanted.tolist()


@pytest.mark.parametrize(("lists", "count"), [(0, 5), (2, 0), (3, 700), (2, 4500)])
def test_nms_of_sorted_lists_keeps_what_torchvision_keeps_of_each(device, lists, count):
    boxes = clustered_boxes(lists * count).view(lists, count, 4)
    is_usable = uniform(lists, count) > 0.2
    found = nms_sorted(boxes.to(device), is_usable.to(device), 0.5)
    assert found.shape == (lists, count)
    for own, usable, is_kept in zip(boxes, is_usable, found, strict=True):
        rows = torch.nonzero(usable)[:, 0]
        wanted = rows[torchvision.ops.nms(own[rows], -rows.float(), 0.5)]
        assert torch.nonzero(is_kept)[:, 0].tolist() == wanted.tolist()
