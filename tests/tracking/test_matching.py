import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from detcli.tracking.matching import assign


@pytest.mark.parametrize("share", [0.02, 0.1, 0.6])
def test_the_sparse_assignment_is_as_good_as_the_dense_one(share):
    random = np.random.default_rng(0)
    for shape in random.integers(1, 30, (20, 2)):
        similarity = random.random(shape) * (random.random(shape) < share)
        first, second = np.indices(shape).reshape(2, -1)
        pairs = assign(first, second, similarity.ravel())
        assert len(set(first[pairs])) == len(set(second[pairs])) == len(pairs)
        best = similarity[linear_sum_assignment(similarity, maximize=True)].sum()
        assert similarity.ravel()[pairs].sum() == pytest.approx(best)
