"""Batches as tensors, prepared by workers while the model computes."""

import itertools
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from detcli.config.train import TrainConfig
from detcli.data.batches import Batches, Example
from detcli.errors import DetcliError, UsageError
from detcli.instances import Instances
from detcli.models.interface import Images, Target
from detcli.training.processes import Processes


class Part(NamedTuple):
    """The images of one forward pass. A few tensors, so that pinning and copying are cheap."""

    pixels: Tensor  # (N, H, W, 3) of uint8
    extents: Tensor  # (N, 2)
    objects: Tensor  # (T, 6) of box, label and weight; each image's objects, then its crowds
    details: "_Details"

    def to(self, device: torch.device) -> tuple[Images, list[Target]]:
        pixels, extents, objects = (t.to(device, non_blocking=True) for t in self[:3])
        groups = objects.split(self.details.counts)
        targets = [
            Target(
                Instances(real[:, :4], real[:, 4].long()), real[:, 5], masks, crowds[:, :4], *ids
            )
            for real, crowds, masks, ids in zip(
                groups[::2], groups[1::2], self.details.masks, self.details.ids, strict=True
            )
        ]
        return Images(pixels.permute(0, 3, 1, 2) / 255, extents), targets


class _Details:
    """What stays on the CPU. As a plain class, the loader passes it on untouched."""

    def __init__(self) -> None:
        self.counts: list[int] = []
        self.masks: list[list[Any]] = []
        self.ids: list[tuple[int, int]] = []


class Steps(Dataset[list[Part] | DetcliError]):
    """Item i is this process's share of step i, in as many parts as it accumulates."""

    def __init__(self, batches: Batches, config: TrainConfig, processes: Processes) -> None:
        if config.batch_size < processes.count:
            raise UsageError(
                f"train.batch_size is {config.batch_size}, which cannot be shared among "
                f"{processes.count} processes. Raise it to {processes.count} or more."
            )
        parts = processes.count * min(config.accumulate, config.batch_size // processes.count)
        shares = np.array_split(np.arange(config.batch_size), parts)
        self._positions = [share.tolist() for share in shares[processes.rank :: processes.count]]
        self.batches = batches
        counts = batches.dataset.class_counts()
        rarity = (counts.max() / counts.clip(min=1)).clip(max=100) ** config.rare_class_weight
        # On average an object still weighs 1.
        self._class_weights = rarity / np.average(rarity, weights=counts)

    def __getitem__(self, step: int) -> list[Part] | DetcliError:
        try:
            return [self._part(self.batches.examples(step, share)) for share in self._positions]
        except DetcliError as error:  # Raised in a worker, it would arrive wrapped in a traceback.
            return error

    def _part(self, examples: list[Example]) -> Part:
        details, rows = _Details(), []
        for example in examples:
            assert example.objects.crowd is not None
            is_crowd = example.objects.crowd
            real, crowds = example.objects[~is_crowd], example.objects[is_crowd]
            for group in (real, crowds):
                rows.append(
                    np.column_stack([group.boxes, group.labels, self._class_weights[group.labels]])
                )
                details.counts.append(len(group))
            details.masks.append([] if real.masks is None else real.masks.tolist())
            details.ids.append((example.seed, example.number))
        return Part(
            torch.from_numpy(np.stack([example.pixels for example in examples])),
            torch.tensor([example.extent for example in examples]),
            torch.from_numpy(np.concatenate(rows)).float(),
            details,
        )


@contextmanager
def loading(
    steps: Steps, first_step: int, config: TrainConfig, processes: Processes
) -> Iterator[Iterator[list[Part]]]:
    """An endless stream of steps."""
    workers = config.workers
    if workers == "auto":  # On a CPU the cores are better spent on the model.
        cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        workers = 0 if processes.device.type == "cpu" else min(8, cores)
    loader = DataLoader(
        steps,
        batch_size=None,
        sampler=itertools.count(first_step),
        num_workers=workers,
        pin_memory=processes.device.type == "cuda",
        worker_init_fn=_start_worker,
        generator=torch.Generator(),  # The loader would draw from the caller's otherwise.
    )
    stream = iter(loader)
    try:
        yield map(_raise_if_error, stream)
    finally:
        if workers:  # They ignore SIGTERM, which is how Python would end them at exit.
            stream._shutdown_workers()  # type: ignore[attr-defined]


def _raise_if_error(item: list[Part] | DetcliError) -> list[Part]:
    if isinstance(item, DetcliError):
        raise item
    return item


def _start_worker(_: int) -> None:
    # Terminals and schedulers signal every process of a job, and the trainer must get to save.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    cv2.setNumThreads(0)
