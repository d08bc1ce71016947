"""Images and targets for the tests of the models."""

import torch

from detcli.config.model import InputConfig
from detcli.config.yolov2 import YoloConfig
from detcli.models.interface import Images, Target
from detcli.structures.instances import Instances


def noise(count, height, width, seed=0):
    pixels = torch.rand(count, 3, height, width, generator=torch.Generator().manual_seed(seed))
    return Images(pixels, torch.tensor([[height, width]] * count))


def target(boxes, labels=None, masks=(), crowds=(), seed=0, number=0):
    boxes = torch.as_tensor(boxes, dtype=torch.float32).reshape(-1, 4)
    labels = torch.as_tensor([0] * len(boxes) if labels is None else labels, dtype=torch.int64)
    crowds = torch.as_tensor(crowds, dtype=torch.float32).reshape(-1, 4)
    return Target(Instances(boxes, labels), torch.ones(len(boxes)), masks, crowds, seed, number)


def random_boxes(count, height, width, seed=0):
    corners = torch.rand(count, 2, 2, generator=torch.Generator().manual_seed(seed))
    return (corners.sort(1).values * torch.tensor([width, height])).flatten(1)


def input_spec(**settings):
    return YoloConfig(input=InputConfig(**settings)).input_spec
