"""Tiny grey pictures, by which a large set is searched for photos that look alike."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.spatial import KDTree

SIDE = 16
Thumbnails = NDArray[np.uint8]  # (N, SIDE, SIDE)
Vectors = NDArray[np.float32]  # (N, SIDE * SIDE)

_SEARCH_DIMENSIONS, _SAMPLE = 12, 64
# Saving a photo again moves its thumbnail by less than this many levels, as a root mean square.
_SAVING_NOISE = 1.5


def thumbnail(
    image: Image.Image, box: tuple[float, float, float, float] | None = None
) -> NDArray[np.uint8]:
    """Shrink an 8-bit picture, or a `box` of it, to (SIDE, SIDE)."""
    grey = image.getchannel("L") if image.mode == "LAB" else image.convert("L")
    return np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box, reducing_gap=8))


def unit_vectors(thumbnails: Thumbnails) -> Vectors:
    """Take away brightness and contrast. The product of two results is their correlation."""
    vectors = thumbnails.reshape(-1, SIDE * SIDE).astype(np.float32)
    vectors -= vectors.mean(1, keepdims=True)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-6)
    return vectors


def distances(first: Vectors, second: Vectors, any_way_up: bool) -> NDArray[np.float32]:
    """(N, M) between unit vectors. With `any_way_up`, the least over mirrors and quarter turns."""
    products = np.full((len(first), len(second)), -1, np.float32)
    for order in _orientations(any_way_up):
        np.maximum(products, first @ second[:, order].T, out=products)
    return np.sqrt((2 - 2 * products).clip(min=0))


def paired_distances(first: Vectors, second: Vectors, any_way_up: bool) -> NDArray[np.float32]:
    """(N,): as `distances`, between each row of `first` and the same row of `second`."""
    products = [np.einsum("ij,ij->i", first, second[:, o]) for o in _orientations(any_way_up)]
    return np.sqrt((2 - 2 * np.max(products, axis=0)).clip(min=0))


def usual_distances(vectors: Vectors, any_way_up: bool) -> NDArray[np.float32]:
    """(N,): how far each photo is from most others. Where all look alike, that is not far."""
    sample = vectors[:: max(len(vectors) // _SAMPLE, 1)]
    return np.quantile(distances(vectors, sample, any_way_up), 0.6, axis=1, method="higher")


def nearest_pairs(queries: Vectors, known: Vectors, count: int, reach: float) -> NDArray[np.int64]:
    """(P, 2): each query's row with those of its `count` nearest in `known`, within about `reach`.

    A tree is quick only in few dimensions, and a random projection nearly keeps distances.
    """
    shape = (SIDE * SIDE, _SEARCH_DIMENSIONS)
    projection = (np.random.default_rng(0).normal(size=shape) / shape[1] ** 0.5).astype(np.float32)
    ranks = list(range(1, count + 1))
    tree = KDTree(known @ projection)
    _, nearest = tree.query(queries @ projection, ranks, eps=0.5, distance_upper_bound=2 * reach)
    rows, columns = np.nonzero(nearest < len(known))
    return np.column_stack([rows, nearest[rows, columns]])


def possible_copies(queries: Thumbnails, known: Thumbnails, count: int) -> NDArray[np.int64]:
    """(P, 2): each query's row with up to `count` rows of `known` that may be the same photo."""
    ours, theirs = (each.reshape(len(each), -1).astype(np.float32) for each in (queries, known))
    reach = _SAVING_NOISE * SIDE
    pairs = nearest_pairs(ours, theirs, count, reach)
    gaps = np.array([np.linalg.norm(ours[one] - theirs[other]) for one, other in pairs])
    return pairs[gaps <= reach]


def _orientations(any_way_up: bool) -> list[NDArray[np.int64]]:
    """The orders in which to read a flat thumbnail."""
    grid = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
    if not any_way_up:
        return [grid.ravel()]
    return [np.rot90(side, turns).ravel() for side in (grid, grid.T) for turns in range(4)]
