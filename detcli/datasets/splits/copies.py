"""Finding the copies of a photo: the same picture in another file, and Roboflow's variants."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from detcli.datasets.dataset import Dataset
from detcli.media import thumbnails
from detcli.media.perceptual_hash import are_same_photo
from detcli.media.raster import Pixels
from detcli.structures.box_iou import pairwise_iou

Link = tuple[int, int]  # two images that belong together

_ROBOFLOW_STEM = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]{16,}")
_CANDIDATES = 4
# Variants are nearer to each other than these shares of their usual distance from other photos.
# The first only has to confirm what a name says. The second has to do without the name.
_SOMEWHAT_ALIKE, _MUCH_ALIKE = 0.8, 0.35
_FEW_VARIANTS, _MOST_COMPARED = 5, 2000


def roboflow_source(stem: str) -> str | None:
    """The name of the upload that Roboflow made this file of, as in `name_jpg.rf.HASH`."""
    match = _ROBOFLOW_STEM.fullmatch(stem)
    return match[1] if match else None


def copy_links(dataset: Dataset) -> list[Link]:
    """Pair images so that all the copies of a photo are connected."""
    return [*_same_pictures(dataset), *_roboflow_variants(dataset)]


def shared_objects(dataset: Dataset, first: int, second: int) -> float:
    """The share of two images' objects that have one of their class in their place in the other."""
    ours, theirs = (dataset.instances(image, with_masks=False) for image in (first, second))
    if not (len(ours) and len(theirs)):
        return float(len(ours) == len(theirs))
    overlaps = pairwise_iou(
        ours.boxes / np.tile(dataset.size(first)[::-1], 2),
        theirs.boxes / np.tile(dataset.size(second)[::-1], 2),
    )
    matches = (overlaps > 0.3) & (ours.labels[:, None] == theirs.labels)
    return float(np.concatenate([matches.any(0), matches.any(1)]).mean())


def _same_pictures(dataset: Dataset) -> Iterator[Link]:
    """Equal pixels have one hash. Thumbnails suggest the other copies, and pixels confirm them."""
    digests = dataset.images.pixel_digests
    _, firsts, kinds = np.unique(digests, return_index=True, return_inverse=True)
    for image in np.flatnonzero((digests > 0) & (firsts[kinds] != np.arange(len(dataset)))):
        yield int(firsts[kinds[image]]), int(image)

    images = np.sort(firsts[digests[firsts] > 0])
    if len(images) < 2:
        return
    small = dataset.images.thumbnails[images]
    pairs = thumbnails.possible_copies(small, small, _CANDIDATES + 1)
    has_many = np.bincount(pairs[:, 0], minlength=len(images)) > _CANDIDATES
    pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)
    pixels, joined = lru_cache(_CANDIDATES)(dataset.pixels), DisjointSet(range(len(images)))
    for one, other in pairs.tolist():
        if joined.connected(one, other):
            continue
        first, second = int(images[one]), int(images[other])
        # A fixed camera's many photos may differ only in tiny objects. Labels tell that quickly.
        if (has_many[one] or has_many[other]) and shared_objects(dataset, first, second) < 0.5:
            continue
        if _match(pixels(first), pixels(second)):
            joined.merge(one, other)
            yield first, second


def _match(first: Pixels, second: Pixels) -> bool:
    """Whether two pictures are one photo, of which one may have been shrunk."""
    small, large = sorted((first, second), key=np.size)
    shrunk = cv2.resize(large, small.shape[1::-1], interpolation=cv2.INTER_AREA)
    return are_same_photo(small, np.asarray(shrunk, np.uint8))


def _roboflow_variants(dataset: Dataset) -> Iterator[Link]:
    """An export has a few variants of each upload in one folder, mirrored, cropped or recoloured.

    Different photos can be uploaded under one name too. So where a name has far more files than
    others do, or is in two folders, the files must also look alike.
    """
    by_name: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for image in range(len(dataset)):
        path = dataset.path(image)
        if name := roboflow_source(path.stem):
            by_name[name][str(path.parent)].append(image)
    counts = [len(files) for folders in by_name.values() for files in folders.values()]
    if sum(counts) == len(by_name):
        return
    most_variants = max(_FEW_VARIANTS, min(2 * float(np.median(counts)), len(dataset) / 5))
    vectors = thumbnails.unit_vectors(dataset.images.thumbnails)
    usual = thumbnails.usual_distances(vectors, any_way_up=True)
    for folders in by_name.values():
        images = np.concatenate(list(folders.values()))
        if max(map(len, folders.values())) > most_variants:
            # Their own likeness counts too, as they may all be from one fixed camera.
            among_them = thumbnails.usual_distances(vectors[images], any_way_up=True)
            yield from _alike(images, vectors, _MUCH_ALIKE * np.minimum(usual[images], among_them))
            continue
        for first, *others in folders.values():
            yield from ((first, other) for other in others)
        if len(folders) > 1:
            yield from _alike(images, vectors, _SOMEWHAT_ALIKE * usual[images])


def _alike(
    images: NDArray[np.int64], vectors: thumbnails.Vectors, reach: NDArray[np.float32]
) -> Iterator[Link]:
    """Pair those of the `images` that are within each other's `reach`, any way up."""
    for start in range(0, len(images), _MOST_COMPARED):
        part, limits = images[start:][:_MOST_COMPARED], reach[start:][:_MOST_COMPARED]
        distances = thumbnails.distances(vectors[part], vectors[part], any_way_up=True)
        is_near = np.triu(distances < np.minimum.outer(limits, limits), 1)
        yield from map(tuple, part[np.argwhere(is_near)].tolist())
