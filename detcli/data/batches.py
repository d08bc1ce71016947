"""What each step trains on, as a function of the seed, the step and the position in the batch."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from detcli.config.augment import AugmentConfig
from detcli.config.model import InputConfig
from detcli.config.section import settled
from detcli.config.train import TrainConfig
from detcli.data.augment import Sample, augment, move_objects
from detcli.data.dataset import Dataset
from detcli.data.geometry import ALIGNMENT, fill_colour, place, scales_to_input, square_input
from detcli.data.images import Pixels
from detcli.data.preprocess import padded, resize, square_of
from detcli.instances import Objects
from detcli.masks import translation
from detcli.progress import tracked

# Where objects are sparse, crops and pieces drawn anywhere would seldom hold one.
_CROPS_ON_OBJECTS = 0.7


class _Stream(IntEnum):
    """Each use of randomness has a stream of its own, so that none shifts another."""

    ORDER = 0
    INPUT_SIZE = 1
    IMAGE = 2


class Example(NamedTuple):
    pixels: Pixels
    objects: Objects
    extent: tuple[int, int]  # of the part that is not padding
    seed: int  # for the model's own sampling
    number: int  # of the images before it in the run


class Batches:
    def __init__(
        self,
        dataset: Dataset,
        input: InputConfig,
        augment: AugmentConfig,
        train: TrainConfig,
        with_masks: bool,
    ) -> None:
        self.dataset, self._augment = dataset, augment
        self._input = square_input(input) if input.crop else input
        self._patchwork = settled(augment.patchwork)
        self._seed, self.batch_size = train.seed, train.batch_size
        self._with_masks = with_masks or augment.rotate > 0
        self._weights = _repeat_factors(dataset, train.repeat_rare_below)
        self.steps_per_epoch = -(-round(self._weights.sum()) // self.batch_size)
        self._epoch: tuple[int, NDArray[np.int64]] | None = None
        self._cache: list[Pixels] = []
        # Images are first reduced to the largest size that they are shown at: the warp then does
        # not alias, and the cache holds no more than is needed.
        zoom = augment.scale[1] * (augment.multi_scale or (1, 1))[1]
        scales = (zoom * scales_to_input(dataset.images.sizes, input)[:, ::-1]).clip(max=1)
        reduced = dataset.images.sizes * (1.0 if input.crop else scales)
        self._reduced_sizes = reduced.round().clip(1).astype(np.int64)

    @property
    def examples_per_input(self) -> float:
        """How many examples have the pixels of one whole input."""
        return math.prod(settled(self._input.size)) / self._patchwork**2 if self._patchwork else 1

    def fill_cache(self, megabytes: int) -> None:
        """Decode every image now, if all fit. Workers that are forked later share them."""
        if 3 * self._reduced_sizes.prod(1).sum() <= megabytes * 1e6:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                decoded = pool.map(self._reduced, range(len(self.dataset)))
                self._cache = list(tracked(decoded, "Caching images", len(self.dataset)))

    def images(self, step: int) -> NDArray[np.int64]:
        """(batch size,): the images of a step."""
        epoch, batch = divmod(step, self.steps_per_epoch)
        if self._epoch is None or self._epoch[0] != epoch:
            self._epoch = (epoch, self._order(epoch))
        return self._epoch[1][batch]

    def examples(self, step: int, positions: list[int]) -> list[Example]:
        """Part of a step's batch. Its canvas suits the whole batch, however that is shared out."""
        images, input = self.images(step).tolist(), self._input_at(step)
        sizes = [(input.crop, input.crop) if input.crop else self.dataset.size(i) for i in images]
        canvases = [place(size, input).canvas for size in sizes]
        side = self._patchwork
        height, width = (side, side) if side else np.max(canvases, axis=0).tolist()
        examples, variety = [], self._augment.at_epoch(step // self.steps_per_epoch)
        for position in positions:
            random = self._random(_Stream.IMAGE, step, position)
            samples = [self._sample(images[position], input, random)]
            if side:  # Pieces of other images would cost more to decode than to train on.
                samples = [_with_focus(samples[0], random) for _ in range(4)]
            elif random.random() < variety.mosaic:
                others = random.integers(len(self.dataset), size=3).tolist()
                samples += [self._sample(image, input, random) for image in others]
            # Within its own canvas, an image is varied alike whatever else is in the batch.
            extent = (height, width) if len(samples) > 1 else canvases[position]
            pixels, objects = augment(samples, extent, fill_colour(input), variety, random)
            pixels = padded(pixels, (height, width), input)
            number = step * self.batch_size + position
            examples.append(Example(pixels, objects, extent, int(random.integers(2**63)), number))
        return examples

    def _random(self, stream: _Stream, *keys: int) -> Generator:
        return np.random.default_rng([self._seed, stream, *keys])

    def _order(self, epoch: int) -> NDArray[np.int64]:
        """(steps, batch size). The last batch is filled with images that are shown twice."""
        random = self._random(_Stream.ORDER, epoch)
        # Systematic sampling rounds each image's weight up or down, and keeps the total.
        copies = np.diff(np.floor(np.append(0, self._weights.cumsum()) + random.random()))
        order = random.permutation(np.repeat(np.arange(len(self.dataset)), copies.astype(int)))
        order = np.resize(order, self.steps_per_epoch * self.batch_size)
        # Batching portraits with portraits saves padding.
        heights, widths = self.dataset.images.sizes[order].T
        order = order[np.argsort(heights > widths, kind="stable")]
        return random.permutation(order.reshape(-1, self.batch_size))

    def _input_at(self, step: int) -> InputConfig:
        """Multi-scale training: the long side is drawn evenly from the multiples of 32 in range."""
        if self._augment.multi_scale is None:
            return self._input
        size = np.array(settled(self._input.size))
        low, high = (np.multiply(self._augment.multi_scale, size.max()) / ALIGNMENT).round()
        random = self._random(_Stream.INPUT_SIZE, step // self._augment.multi_scale_every)
        cells = size / size.max() * random.integers(int(low), int(high) + 1)
        width, height = (ALIGNMENT * cells.round().clip(1)).astype(int).tolist()
        return self._input.model_copy(update={"size": (width, height)})

    def _sample(self, image: int, input: InputConfig, random: Generator) -> Sample:
        pixels = self._cache[image] if self._cache else self._reduced(image)
        objects, size = self.dataset.instances(image, self._with_masks), self.dataset.size(image)
        if not (side := input.crop):
            return Sample(pixels, objects, place(size, input))
        room = np.subtract(size[::-1], side).clip(min=0)
        corner = random.uniform(0, room)
        if len(objects) and random.random() < _CROPS_ON_OBJECTS:
            box = objects.boxes[random.integers(len(objects))]
            corner = (box[:2] + box[2:]) / 2 - random.uniform(0, side, 2)
        left, top = corner.clip(0, room).round().astype(int).tolist()
        objects = move_objects(objects, translation(-left, -top), (0, 0, side, side))
        return Sample(
            square_of(pixels, left, top, side, input), objects, place((side, side), input)
        )

    def _reduced(self, image: int) -> Pixels:
        pixels = self.dataset.pixels(image, self._input.value_range)
        return resize(pixels, *self._reduced_sizes[image].tolist())


def _with_focus(sample: Sample, random: Generator) -> Sample:
    boxes = sample.objects.boxes
    if len(boxes) and random.random() < _CROPS_ON_OBJECTS:
        return sample._replace(focus=boxes[random.integers(len(boxes))])
    return sample


def _repeat_factors(dataset: Dataset, threshold: float) -> NDArray[np.float64]:
    """(N,): how often each image is shown in an epoch, by the rule of the LVIS paper.

    A class in a share f of the images, with f below the threshold t, has its images shown
    sqrt(t / f) times.
    """
    real = ~dataset.objects.crowd
    pairs = dataset.owners[real] * len(dataset.classes) + dataset.objects.labels[real]
    images, labels = np.divmod(np.unique(pairs), max(len(dataset.classes), 1))
    shares = np.bincount(labels)[labels] / len(dataset)
    factors = np.ones(len(dataset))
    np.maximum.at(factors, images, np.sqrt(threshold / shares))
    return factors
