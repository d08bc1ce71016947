from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from detcli import ops
from tests.ops.inputs import (
    by_reference,
    channel_counts,
    dtypes,
    in_layout,
    layouts,
    output_and_gradients,
    seeds,
    spread_out,
    uniform,
    with_wild_values,
)

PADDINGS = ["zeros", "border", "reflection"]


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@given(
    seeds,
    st.lists(st.integers(1, 7), min_size=2, max_size=3),
    st.integers(0, 9),
    channel_counts,
    layouts,
    dtypes,
    st.booleans(),
)
def test_output_and_gradients_are_pytorchs(
    device, padding, mode, seed, sides, points, channels, layout, dtype, align
):
    images = 1 + seed % 3
    input = in_layout(uniform(images, channels, *sides, seed=seed, dtype=dtype), layout)
    grid = uniform(images, *[points] * len(sides), len(sides), seed=seed + 1, dtype=dtype) * 7 - 3.5
    grid = grid / 3 if seed % 2 else grid
    options = {"mode": mode, "padding_mode": padding, "align_corners": align}
    ours = output_and_gradients(
        partial(ops.grid_sample, **options), input, spread_out(grid), device=device
    )
    assert_close(
        ours,
        output_and_gradients(partial(F.grid_sample, **options), input, grid),
        atol=1e-3,
        rtol=1e-3,
    )


def test_nearest_rounds_halves_to_even(device):
    row = torch.arange(5.0, device=device).view(1, 1, 1, 5)
    grid = row.new_tensor([[x, 0] for x in (-0.75, -0.25, 0.25, 0.75)]).view(1, 1, 4, 2)
    assert ops.grid_sample(row, grid, "nearest", align_corners=True).flatten().tolist() == [
        0,
        2,
        2,
        4,
    ]


@pytest.mark.parametrize("padding", PADDINGS)
@given(seeds, st.sampled_from([2, 3]), channel_counts)
def test_a_non_finite_coordinate_gives_zero_and_a_huge_one_is_harmless(
    device, padding, seed, axes, channels
):
    input, tame = (
        uniform(2, channels, *[4] * axes) + 1,
        uniform(2, *[5] * axes, axes, seed=seed) - 0.5,
    )
    grid = with_wild_values(tame, seed)
    op = partial(ops.grid_sample, padding_mode=padding)
    output, input_grad, grid_grad = output_and_gradients(op, input, grid, device=device)
    by_point, finite = output.movedim(1, -1), grid.isfinite().all(-1)
    assert not by_point[~finite].any()
    assert not grid_grad[~finite].any()
    assert all(result.isfinite().all() for result in (output, input_grad, grid_grad))
    untouched = (grid == tame).all(-1)
    assert_close(
        by_point[untouched],
        F.grid_sample(input, tame, align_corners=False).movedim(1, -1)[untouched],
    )


def test_a_nan_pixel_does_not_reach_samples_outside_the_input(device):
    input = torch.full((1, 1, 2, 2), torch.nan, device=device)
    assert ops.grid_sample(input, input.new_full((1, 1, 1, 2), 3)).item() == 0


@pytest.mark.parametrize("axes", [2, 3])
def test_gradients_match_finite_differences(device, axes):
    input = uniform(1, 2, *[3] * axes, dtype=torch.float64).to(device).requires_grad_()
    grid = (
        (uniform(1, *[2] * axes, axes, dtype=torch.float64) * 3 - 1.5).to(device).requires_grad_()
    )
    op = partial(ops.grid_sample, padding_mode="reflection")
    assert torch.autograd.gradcheck(op, (input, grid), nondet_tol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_input_takes_a_float32_grid(device, dtype):
    input, grid = uniform(1, 9, 6, 6).to(dtype), uniform(1, 4, 4, 2) * 2 - 1
    output, input_grad, grid_grad = by_reference(ops.grid_sample, input.float(), grid)
    wanted = [output.to(dtype), input_grad.to(dtype), grid_grad]
    assert_close(
        output_and_gradients(ops.grid_sample, input, grid, device=device),
        wanted,
        atol=0.05,
        rtol=0.02,
    )
