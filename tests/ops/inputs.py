"""Seeded inputs for the tests of the ops."""

import torch
from hypothesis import strategies as st

seeds = st.integers(0, 2**31)
dtypes = st.sampled_from([torch.float32, torch.float64])
WILD = [float("nan"), float("inf"), -float("inf"), 1e30, -1e30, 3e9, 1e-40]


def clustered_boxes(count, seed=0, dtype=torch.float32, extent=400):
    """Boxes of many sizes, in heaps about a few objects, as a detector gives them."""
    random = torch.Generator().manual_seed(seed)
    objects = torch.rand(count // 20 + 1, 4, generator=random, dtype=dtype)
    chosen = objects[torch.randint(len(objects), (count,), generator=random)]
    jitter = torch.randn(count, 4, generator=random, dtype=dtype)
    sizes = extent / 50 * (3 * chosen[:, 2:] + 0.2 * jitter[:, 2:]).exp()
    centres = extent * chosen[:, :2] + 0.15 * sizes * jitter[:, :2]
    return torch.cat([centres - sizes / 2, centres + sizes / 2], 1)


def uniform(*shape, seed=0, dtype=torch.float32):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def with_wild_values(tensor, seed):
    """A copy in which one value in eight is NaN, infinite, huge or tiny."""
    random = torch.Generator().manual_seed(seed)
    wild = tensor.new_tensor(WILD)[torch.randint(len(WILD), tensor.shape, generator=random)]
    return torch.where(torch.rand(tensor.shape, generator=random) < 1 / 8, wild, tensor)


def spread_out(tensor):
    """The same values, with gaps between them in memory."""
    return torch.stack([tensor, tensor], -1)[..., 0]
