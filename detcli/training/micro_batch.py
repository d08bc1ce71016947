"""The images of one forward pass, as tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from detcli.models.interface import Images, Target
from detcli.structures.instances import Instances
from detcli.transforms.batches import Example


@dataclass(frozen=True)
class MicroBatch:
    """N images with T objects and C crowds in all. They are few tensors, so copying is cheap."""

    pixels: Tensor  # (N, H, W, 3) of uint8
    extents: Tensor  # (N, 2)
    boxes: Tensor  # (T, 4)
    labels: Tensor  # (T,)
    weights: Tensor  # (T,)
    crowds: Tensor  # (C, 4)
    examples: Sequence[Example]  # for what stays on the CPU: counts, masks and seeds

    @classmethod
    def collate(cls, examples: Sequence[Example], class_weights: NDArray[Any], pin: bool) -> Self:
        """With `pin`, the tensors lie in memory that a GPU can copy from while it computes."""

        def tensor(values: NDArray[Any], dtype: torch.dtype) -> Tensor:
            result = torch.from_numpy(values).to(dtype)
            return result.pin_memory() if pin else result

        labels = np.concatenate([example.objects.labels for example in examples])
        return cls(
            pixels=tensor(np.stack([example.pixels for example in examples]), torch.uint8),
            extents=tensor(np.array([example.extent for example in examples]), torch.int64),
            boxes=tensor(np.concatenate([e.objects.boxes for e in examples]), torch.float32),
            labels=tensor(labels, torch.int64),
            weights=tensor(class_weights[labels], torch.float32),
            crowds=tensor(np.concatenate([example.crowds for example in examples]), torch.float32),
            examples=examples,
        )

    def __len__(self) -> int:
        return len(self.examples)

    def to(self, device: torch.device) -> tuple[Images, list[Target]]:
        """The arguments of a model's `forward`."""

        def moved(tensor: Tensor) -> Tensor:
            return tensor.to(device, non_blocking=True)

        counts = [len(example.objects) for example in self.examples]
        boxes, labels = moved(self.boxes).split(counts), moved(self.labels).split(counts)
        weights = moved(self.weights).split(counts)
        crowds = moved(self.crowds).split([len(example.crowds) for example in self.examples])
        targets = [
            Target(
                objects=Instances(boxes[image], labels[image]),
                weights=weights[image],
                masks=[] if example.objects.masks is None else example.objects.masks.tolist(),
                crowds=crowds[image],
                seed=example.seed,
                number=example.number,
            )
            for image, example in enumerate(self.examples)
        ]
        return Images(moved(self.pixels).permute(0, 3, 1, 2) / 255, moved(self.extents)), targets
