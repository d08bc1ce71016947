"""The semantic mask head: its class maps, its loss, and masks that outgrow their boxes."""

import math

import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask
from torch.testing import assert_close
from torchvision.ops import box_iou

import detcli
from detcli.config.predict import PredictConfig
from detcli.export.wrappers import StaticRcnnWrapper
from detcli.models.maskrcnn.semantic_branch import crop_masks, masks_to_boxes, with_margin
from detcli.models.maskrcnn.semantic_head import semantic_loss, semantic_targets
from tests.models.inputs import example, noise, random_boxes, targets
from tests.models.test_maskrcnn import rectangle, small_model, targets_with_masks
from tests.models.test_waits import waits_of

SEMANTIC = {"mask_head.semantic": True}


def test_a_window_is_a_fifth_wider_on_each_side():
    assert with_margin(torch.tensor([10.0, 20, 60, 30])).tolist() == [0, 18, 70, 32]


def test_a_box_is_fitted_to_its_mask_more_finely_than_a_cell():
    # The cells are 2 pixels wide and 1 high. A logit is the distance to the box's nearest edge.
    window, box = torch.tensor([[100.0, 50, 156, 78]]), [107.3, 54.2, 140.6, 71.9]
    x, y = 101 + 2 * torch.arange(28.0), 50.5 + torch.arange(28.0)[:, None]
    logits = torch.minimum((x - box[0]).minimum(box[2] - x), (y - box[1]).minimum(box[3] - y))
    assert masks_to_boxes(logits[None], window, window)[0].tolist() == pytest.approx(box)


def test_a_full_mask_gets_its_window_and_an_empty_one_keeps_its_box():
    boxes, logits = random_boxes(2, 90, 90), torch.tensor([3.0, -3])[:, None, None]
    windows = with_margin(boxes)
    fitted = masks_to_boxes(logits.expand(2, 28, 28), windows, if_empty=boxes)
    assert_close(fitted, torch.stack([windows[0], boxes[1]]))


def test_cropping_is_pytorchs_bilinear_sampling():
    logits = torch.randn(1, 28, 28, generator=torch.Generator().manual_seed(0))
    window, box = torch.tensor([[0.0, 0, 100, 200]]), torch.tensor([[0.0, 50, 50, 200]])
    to_box = torch.tensor([[[0.5, 0, -0.5], [0, 0.75, 0.25]]])
    grid = torch.nn.functional.affine_grid(to_box, [1, 1, 28, 28], align_corners=False)
    wanted = torch.nn.functional.grid_sample(logits[None], grid, "bilinear", "border", False)
    assert_close(crop_masks(logits, window, box), wanted[0], atol=1e-4, rtol=0)


def test_class_maps_hold_every_object_of_a_class_in_its_own_image():
    boxes = (random_boxes(150, 24, 32).round() * 4).tolist()  # more than are drawn at once
    boxes = [box for box in boxes if 0 < box[2] - box[0] <= 60 and 0 < box[3] - box[1] <= 60]
    labels = [index % 3 for index in range(len(boxes))]
    crowded = example(boxes, labels, [rectangle(*box) for box in boxes])
    sparse = example([[0, 0, 8, 8], [8, 4, 20, 12]], [0, 2], [None, rectangle(8, 4, 20, 12)])

    wanted = torch.zeros(2, 3, 24, 32, dtype=torch.bool)
    wanted[0, 2, 1:3, 2:5] = True
    for label, (x1, y1, x2, y2) in zip(labels, np.array(boxes, int) // 4, strict=True):
        wanted[1, label, y1:y2, x1:x2] = True
    assert len(boxes) > 64
    assert torch.equal(semantic_targets(targets(sparse, crowded), 3, (24, 32)), wanted)


def test_nothing_is_background_in_a_crowd_in_an_object_with_no_mask_or_in_the_padding():
    # The image is the first three of four columns. Each object covers one cell, and the crowd two.
    boxes = [[0, 0, 4, 4], [4, 4, 8, 8]]
    truth = targets(example(boxes, masks=[rectangle(*boxes[0]), None], crowds=[0, 0, 8, 4]))
    logits = torch.zeros(1, 1, 2, 4, requires_grad=True)
    loss = semantic_loss(logits, truth, extents=torch.tensor([[8, 12]]))
    loss.backward()
    assert (-logits.grad.sign())[0, 0].tolist() == [[1, 0, -1, 0], [-1, 0, -1, 0]]
    assert loss.item() == pytest.approx(4 * math.log(2) / 6)


def test_without_masks_the_model_has_none_of_its_layers():
    model = small_model(**SEMANTIC, **{"mask_head.enabled": False})
    assert (
        model.state_dict().keys() == small_model(**{"mask_head.enabled": False}).state_dict().keys()
    )


def test_each_class_has_a_row_that_fine_tuning_keeps():
    model = small_model(**SEMANTIC, **{"mask_head.per_class": False})
    assert model.class_rows()["mask_branch.head.classes"].tolist() == [0, 1, 2]
    assert len(model.get_parameter("mask_branch.head.classes.weight")) == 3


def test_the_host_waits_as_often_for_any_batch():
    model = small_model(**SEMANTIC)

    def step(*counts):
        truth = targets_with_masks(*counts)
        return waits_of(lambda: sum(model(noise(len(counts), 96, 128), truth).values()).backward())

    assert step(1) == step(2, 100, 0) != []


def test_an_image_with_no_detection_has_no_masks():
    (found,) = small_model(**SEMANTIC).eval().detect(noise(1, 96, 128), PredictConfig(score=1))
    assert (found.boxes.shape, found.masks.shape) == ((0, 4), (0, 28, 28))


def test_it_overfits_a_few_images_to_a_high_mask_ap(semantic_run):
    figures = detcli.evaluate(semantic_run)
    assert figures["segm"]["AP"] > 0.7
    assert figures["bbox"]["AP"] > 0.7


def test_each_box_is_that_of_its_mask(semantic_run, few_shapes):
    found = detcli.load(semantic_run).predict(few_shapes / "train/train-0001.png")
    around_masks = coco_mask.toBbox(list(found.masks))
    around_masks[:, 2:] += around_masks[:, :2]
    assert len(found)
    np.testing.assert_allclose(found.boxes, around_masks, atol=1.5)
    assert ((found.mask_scores > 0.3) & (found.mask_scores < found.scores)).all()


@pytest.mark.parametrize("class_agnostic", [False, True])
def test_boxes_that_grow_into_one_another_are_duplicates(class_agnostic):
    model = small_model(**SEMANTIC).eval()
    # Every mask now fills its window, so every box grows.
    torch.nn.init.constant_(model.get_parameter("mask_branch.head.classes.bias"), 1000)
    options = PredictConfig(score=0, nms_iou=0.4, class_agnostic=class_agnostic)
    images = noise(2, 96, 128)
    for found in model.detect(images, options):
        are_rivals = (found.labels[:, None] == found.labels) | class_agnostic
        ious = (box_iou(found.boxes, found.boxes) * are_rivals).triu(1)
        assert 0.3 < ious.max() <= 0.4
        assert (found.scores.diff() <= 0).all()
        assert len(found.masks) == len(found.mask_scores) == len(found.boxes)


def test_a_static_export_makes_spare_rows_of_those_duplicates():
    # To an untrained network every image is crowded, and a static file has less room for that.
    model, images = small_model(**SEMANTIC, **{"rpn.crowd_proposals": 0}).eval(), noise(1, 96, 128)
    torch.nn.init.constant_(model.get_parameter("mask_branch.head.classes.bias"), 1000)
    options = PredictConfig(score=0, nms_iou=0.4, max_detections=30)
    (wanted,) = model.detect(images, options)
    (boxes,), (scores,), _, _, (mask_scores,) = StaticRcnnWrapper(model, options)(images.pixels)
    assert len(wanted) < len(boxes) == 30
    assert_close(boxes[: len(wanted)], wanted.boxes)
    assert not any(column[len(wanted) :].any() for column in (boxes, scores, mask_scores))


def test_the_first_steps_leave_the_head_able_to_take_a_neighbour_out():
    head = small_model(**SEMANTIC).mask_branch.head
    optimizer = torch.optim.AdamW(head.output.parameters(), lr=0.0025)
    features, labels = torch.rand(4, 10, head.output.in_features), torch.zeros(4, dtype=torch.int64)
    for _ in range(30):  # As at the start of training, all the logits are too low.
        optimizer.zero_grad()
        (-head.output.for_labels(features, labels).mean()).backward()
        optimizer.step()
    assert (head.output.weight[0] < 0).float().mean() == 0.5
