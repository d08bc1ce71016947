import math

import pytest
import torch
from torch.testing import assert_close
from torchvision.models.detection._utils import BoxCoder as PeerCoder
from torchvision.models.detection.rpn import RegionProposalNetwork

from detcli import ops
from tests.ops.inputs import clustered_boxes, uniform


def test_the_coder_is_torchvisions_with_variances_for_weights():
    boxes, anchors = clustered_boxes(100).split(50)
    coder, peer = ops.BoxCoder((0.1, 0.1, 0.2, 0.2)), PeerCoder((10, 10, 5, 5))
    deltas = uniform(50, 4) * 60 - 30  # Some pass the cap.
    assert_close(
        coder.encode(boxes, anchors), peer.encode_single(boxes, anchors), atol=1e-3, rtol=1e-4
    )
    assert_close(
        coder.decode(deltas, anchors), peer.decode_single(deltas, anchors), atol=1e-3, rtol=1e-4
    )


@pytest.mark.parametrize("pixel_offset", [False, True])
def test_decoding_undoes_encoding_with_variances_for_each_anchor(pixel_offset):
    boxes, anchors = clustered_boxes(100, dtype=torch.float64).split(50)
    coder = ops.BoxCoder(uniform(50, 4) + 0.1, pixel_offset)
    assert_close(coder.decode(coder.encode(boxes, anchors), anchors), boxes)


def test_pixel_offset_counts_the_last_pixel():
    anchor, box = torch.tensor([[0.0, 0, 9, 9]]), torch.tensor([[0.0, 0, 19, 9]])
    assert_close(
        ops.BoxCoder(pixel_offset=True).encode(box, anchor),
        torch.tensor([[0.5, 0, math.log(2), 0]]),
    )
    outside = torch.tensor([[-5.0, -5, 50, 50]])
    assert ops.clip_boxes(outside, (10, 20)).tolist() == [[0, 0, 20, 10]]
    assert ops.clip_boxes(outside, (10, 20), pixel_offset=True).tolist() == [[0, 0, 19, 9]]


def test_filtering_in_both_conventions():
    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 6, 6], [0, 0, 0, 0], [16, 0, 30, 8], [3, 3, 2, 9]])
    assert ops.filter_boxes(boxes, 4, (10, 20)).tolist() == [0, 1, 3]
    assert ops.filter_boxes(boxes, 4, (10, 20), scale=2, pixel_offset=True).tolist() == [1]
    assert ops.filter_boxes(boxes, 0, (10, 20), pixel_offset=True).tolist() == [0, 1, 2]


def test_proposals_are_torchvisions():
    counts = [900, 300, 40]
    anchors, scores, deltas = clustered_boxes(1240), uniform(1240), uniform(1240, 4, seed=1) - 0.5
    peer = RegionProposalNetwork(
        None, None, 0.7, 0.3, 256, 0.5, {"training": 200}, {"training": 150}, 0.7
    )
    decoded = peer.box_coder.decode_single(deltas, anchors)
    (wanted,), _ = peer.filter_proposals(decoded[None], scores[None], [(300, 350)], counts)
    levels = (tensor.split(counts) for tensor in (scores, deltas, anchors))
    assert_close(
        ops.generate_proposals(*levels, (300, 350), pre_nms=200, post_nms=150)[0],
        wanted,
        atol=1e-3,
        rtol=0,
    )


def test_legacy_proposals_add_the_last_pixel_before_nms():
    anchors, scores = torch.tensor([[0.0, 0, 1, 1], [0, 0, 1, 2]]), torch.tensor([0.9, 0.8])
    for pixel_offset, kept in ((False, 2), (True, 1)):  # The IoU is 1/2, or 4/6.
        coder = ops.BoxCoder(torch.ones(2, 4), pixel_offset)
        boxes, _ = ops.generate_proposals(
            [scores], [anchors * 0], [anchors], (9, 9), iou_threshold=0.6, coder=coder
        )
        assert boxes.tolist() == anchors[:kept].tolist()
