"""Training steps of Mask R-CNN on one photo, in torchvision or in detcli, from loading to update.

Prints the seconds of a warm step, and how many regions the box head and the mask head saw.
"""

import contextlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import torch
from torch import nn

RATE = 1e-12  # Too low to move the weights.
POSITIVE_SHARE = 1 / 8  # Both find more positives than this, so both sample as many.
Trainer = tuple[Callable[[], None], list[nn.Module]]  # a step, and the two heads' first layers


def in_torchvision() -> Trainer:
    from predict_torchvision import load_model, read_photo
    from pycocotools.coco import COCO

    model, truth = load_model().train(), COCO("truth.json")
    sampler: Any = model.get_submodule("roi_heads").fg_bg_sampler
    sampler.positive_fraction = POSITIVE_SHARE
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(parameters, RATE, momentum=0.9, weight_decay=1e-4)

    def step() -> None:
        objects = truth.imgToAnns[0]
        boxes = torch.tensor([entry["bbox"] for entry in objects])
        target = {
            "boxes": torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1),
            "labels": torch.tensor([entry["category_id"] for entry in objects]),
            "masks": torch.from_numpy(np.stack([truth.annToMask(entry) for entry in objects])),
        }
        optimizer.zero_grad()
        losses = model([read_photo(Path("photos/000.jpg"))], [target])
        sum(losses.values(), torch.zeros(())).backward()
        optimizer.step()

    return step, [model.get_submodule(f"roi_heads.{head}") for head in ("box_head", "mask_head")]


def in_detcli() -> Trainer:
    from detcli.autoconfig.device import for_device
    from detcli.cli.allocator import keep_freed_memory
    from detcli.config.loader import load_config, with_settings
    from detcli.datasets.selection import one_split
    from detcli.inference.pipeline import with_card_settings
    from detcli.models.file import read_model, restore_model
    from detcli.training.distributed import World
    from detcli.training.learner import Learner
    from detcli.training.loader import Loader
    from detcli.transforms.batches import Batches

    keep_freed_memory(training=True)
    settings = {"data.path": "truth.json", "train.batch_size": 1, "train.learning_rate": RATE}
    settings |= {"augment.flip": 0, "augment.multi_scale": None}
    config = with_settings(load_config("maskrcnn-r50-fpn"), settings)
    alone = World(torch.device("cpu"))
    config = config.replace(train=for_device(config.train, alone.device))
    tensors, card = read_model(file := Path("model.safetensors"))
    card = with_card_settings(card, {"model.box_head.positive_share": POSITIVE_SHARE})
    model = restore_model(tensors, card, file)
    del tensors
    learner = Learner(model, config.train, alone)
    batches = Batches(
        one_split(config.data), card.model.input_spec, config.augment, config.train, True
    )
    loader = Loader(batches, config.train, alone, first_step=0)

    def step() -> None:
        learner.train_step(loader.next(Event()) or [], rate_factor=1, step=0)

    return step, [model.get_submodule(head) for head in ("box_head.convs", "mask_branch.head")]


def main(library: str) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        step, heads = {"torchvision": in_torchvision, "detcli": in_detcli}[library]()
    step()
    regions = list[int]()
    for head in heads:
        head.register_forward_pre_hook(lambda _, inputs: regions.append(len(inputs[0])))
    began = time.perf_counter()
    step()
    print(json.dumps({"seconds": time.perf_counter() - began, "regions": regions}))


if __name__ == "__main__":
    main(sys.argv[1])
