"""Images and targets for the tests of the models."""

import numpy as np
import torch

from detcli.config.model import InputConfig
from detcli.config.yolov2 import YoloConfig
from detcli.models.interface import Images
from detcli.structures.instances import Instances
from detcli.training.data.micro_batch import MicroBatch
from detcli.training.distributed import World
from detcli.transforms.batches import Example
from detcli.transforms.mask_grids import mask_grids
from detcli.transforms.preprocess import float_canvas, preprocess

ALONE = World(torch.device("cpu"))


def noise(count, height, width, seed=0):
    pixels = torch.rand(count, 3, height, width, generator=torch.Generator().manual_seed(seed))
    return Images(pixels, torch.tensor([[height, width]] * count))


def example(boxes, labels=None, masks=None, crowds=(), seed=0, position=0):
    """One image's truth, for `targets`."""
    boxes = torch.as_tensor(boxes).double().numpy().reshape(-1, 4)
    labels = np.zeros(len(boxes), np.int64) if labels is None else torch.as_tensor(labels).numpy()
    grids = mask_grids([None] * len(boxes) if masks is None else masks)
    crowds, pixels = np.reshape(crowds, (-1, 4)).astype(float), np.zeros((1, 1, 3), np.uint8)
    return Example(pixels, Instances(boxes, labels), crowds, (1, 1), seed, position, grids)


def targets(*examples):
    return MicroBatch.collate(examples, class_weights=np.ones(100)).targets


def random_boxes(count, height, width, seed=0):
    corners = torch.rand(count, 2, 2, generator=torch.Generator().manual_seed(seed))
    return (corners.sort(1).values * torch.tensor([width, height])).flatten(1)


def input_spec(**settings):
    return YoloConfig(input=InputConfig(**settings)).input_spec


def shown(pixels, input):
    """The padded input that a network gets for a photo, and where the photo lies in it."""
    image = preprocess(pixels, input)
    return float_canvas(image, input.pad_colour), image.placement
