"""Training steps of Mask R-CNN on one photo, in torchvision or in detcli, from loading to update.

Prints the seconds of a warm step, and how many regions the box head and the mask head saw.
"""

import contextlib
import json
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_map

Data = TypeVar("Data")

RATE = 1e-12  # Too low to move the weights.
POSITIVE_SHARE = 1 / 8  # Both find more positives than this, so both sample as many.
Trainer = tuple[Callable[[], None], list[nn.Module]]  # a step, and the two heads' first layers


class Setup(NamedTuple):
    """What both libraries are given. `size` is the input's width and height."""

    device: torch.device = torch.device("cpu")
    batch_size: int = 1
    size: tuple[int, int] = (1333, 800)
    regions: int | None = None  # of each image, in place of the standard recipe's numbers

    @property
    def settings(self) -> dict[str, Any]:
        """The same, as detcli takes it."""
        counts = ("model.box_head.samples", "model.rpn.proposals") if self.regions else ()
        return {"model.input.size": self.size, **dict.fromkeys(counts, self.regions)}


def in_torchvision(setup: Setup) -> Trainer:
    from predict_torchvision import load_model, read_photo
    from pycocotools.coco import COCO

    device = setup.device
    model, truth = load_model(setup.size, setup.regions).train().to(device), COCO("truth.json")
    sampler: Any = model.get_submodule("roi_heads").fg_bg_sampler
    sampler.positive_fraction = POSITIVE_SHARE
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(parameters, RATE, momentum=0.9, weight_decay=1e-4)

    def load() -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        objects = truth.imgToAnns[0]
        boxes = torch.tensor([entry["bbox"] for entry in objects])
        return read_photo(Path("photos/000.jpg")), {
            "boxes": torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1),
            "labels": torch.tensor([entry["category_id"] for entry in objects]),
            "masks": torch.from_numpy(np.stack([truth.annToMask(entry) for entry in objects])),
        }

    def load_pinned() -> Any:
        return tree_map(torch.Tensor.pin_memory, load())

    # The peer gets what detcli has on a GPU: pinned memory, and the same half precision.
    next_example = _loading_as_in_practice(load_pinned if device.type == "cuda" else load, device)
    has_bfloat16 = device.type != "cuda" or torch.cuda.get_device_capability(device) >= (8, 0)
    half = torch.bfloat16 if has_bfloat16 else torch.float16

    def step() -> None:
        examples = [next_example() for _ in range(setup.batch_size)]
        examples = tree_map(lambda tensor: tensor.to(device, non_blocking=True), examples)
        photos, targets = map(list, zip(*examples, strict=True))
        optimizer.zero_grad()
        with torch.autocast(device.type, half, enabled=device.type == "cuda"):
            losses = model(photos, targets)
        torch.stack(list(losses.values())).sum().backward()
        optimizer.step()

    return step, [model.get_submodule(f"roi_heads.{head}") for head in ("box_head", "mask_head")]


def in_detcli(setup: Setup) -> Trainer:
    from detcli.autoconfig.device_settings import for_device
    from detcli.config.loader import load_config, with_settings
    from detcli.datasets.splits.build import one_split
    from detcli.inference.load_pipeline import with_card_settings
    from detcli.models.checkpoint.model_file import read_model, restore_model
    from detcli.runtime.allocator import keep_freed_memory
    from detcli.training.data.loader import Loader
    from detcli.training.distributed import World
    from detcli.training.learner import Learner
    from detcli.transforms.batches import Batches

    keep_freed_memory(training=True)
    settings = {
        "data.path": "truth.json",
        "train.batch_size": setup.batch_size,
        "train.learning_rate": RATE,
        "augment.flip": 0,
        "augment.multi_scale": None,
    }
    config, alone = with_settings(load_config("maskrcnn-r50-fpn"), settings), World(setup.device)
    config = config.replace(train=for_device(config.train, alone.device))
    tensors, card = read_model(file := Path("model.safetensors"))
    card = with_card_settings(
        card, {"model.box_head.positive_share": POSITIVE_SHARE} | setup.settings
    )
    model = restore_model(tensors, card, file)
    del tensors
    learner = Learner(model, config.train, alone)
    batches = Batches(
        one_split(config.data), card.model.input_spec, config.augment, config.train, True
    )
    loader = Loader(batches, config.train, alone, first_step=0)
    next_batch = _loading_as_in_practice(lambda: loader.next(Event()) or [], setup.device)

    def step() -> None:
        learner.train_step(next_batch(), lr_factor=1, step=0)

    return step, [model.get_submodule(head) for head in ("box_head.convs", "mask_branch.head")]


def _loading_as_in_practice(load: Callable[[], Data], device: torch.device) -> Callable[[], Data]:
    """On a CPU, loading takes its share of the cores. A GPU has workers, so it is done once."""
    return cache(load) if device.type == "cuda" else load


def main(library: str) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        step, heads = {"torchvision": in_torchvision, "detcli": in_detcli}[library](Setup())
    step()
    regions = list[int]()
    for head in heads:
        head.register_forward_pre_hook(lambda _, inputs: regions.append(len(inputs[0])))
    began = time.perf_counter()
    step()
    print(json.dumps({"seconds": time.perf_counter() - began, "regions": regions}))


if __name__ == "__main__":
    main(sys.argv[1])
