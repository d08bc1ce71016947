"""Pairing two sets of boxes, in time that follows their number and not its square."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# A box is compared with this many others: those most like it in place and size.
NEIGHBOURS = 8
Rows = NDArray[np.intp]


def nearest(
    queries: NDArray[Any], points: NDArray[Any], count: int
) -> tuple[NDArray[np.float64], Rows]:
    """The distances and rows (Q, count) of the points nearest to each query, or of all if fewer."""
    from scipy.spatial import KDTree  # It takes long to import.

    if not len(points):
        return np.zeros((len(queries), 0)), np.zeros((len(queries), 0), np.intp)
    ranks = range(1, min(count, len(points)) + 1)
    distances, rows = KDTree(points, balanced_tree=False).query(queries, list(ranks))
    return distances, rows


def nearest_pairs(first: NDArray[Any], second: NDArray[Any]) -> tuple[Rows, Rows]:
    """Pair each of the first points with its neighbours among the second. Gives both rows (P,)."""
    _, rows = nearest(first, second, NEIGHBOURS)
    return np.repeat(np.arange(len(first)), rows.shape[1]), rows.ravel()


def assign(first: Rows, second: Rows, similarity: NDArray[Any]) -> Rows:
    """Choose among P different pairs, with no row twice, those of the highest total similarity.

    Gives their positions among the pairs. A pair whose similarity is 0 is never chosen.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    pairs = np.flatnonzero(similarity > 0)
    first, second = first[pairs], second[pairs]
    is_alone = (np.bincount(first)[first] == 1) & (np.bincount(second)[second] == 1)
    if is_alone.all():
        return pairs
    contested = pairs[~is_alone]
    _, rows = np.unique(first[~is_alone], return_inverse=True)
    _, columns = np.unique(second[~is_alone], return_inverse=True)

    # The solver matches every row, so each gets a spare column, which stands for no match. It takes
    # a weight of 0 for no edge, so all are raised by 1.
    every_row = np.arange(rows.max() + 1)
    weights = np.concatenate([1 + similarity[contested], np.ones(len(every_row))])
    edges = np.hstack([[rows, columns], [every_row, columns.max() + 1 + every_row]])
    graph = csr_array((weights, tuple(edges.astype(np.int32))))
    _, column_of_row = min_weight_full_bipartite_matching(graph, maximize=True)
    return np.concatenate([pairs[is_alone], contested[column_of_row[rows] == columns]])
