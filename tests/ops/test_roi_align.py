import itertools
import math

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from detcli import ops
from tests.ops.inputs import (
    LAYOUTS,
    by_reference,
    channel_counts,
    clustered_boxes,
    dtypes,
    in_layout,
    layouts,
    output_and_gradients,
    rois,
    seeds,
    uniform,
    with_wild_values,
)

CLOSE = {"atol": 2e-4, "rtol": 1e-4}
sizes = st.tuples(st.integers(1, 9), st.integers(1, 9))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("ratio", "aligned"), [(2, False), (-1, True), (-1, False), (1, True)])
def test_roi_align_and_its_gradient_are_torchvisions(device, layout, ratio, aligned):
    features, boxes = in_layout(uniform(2, 27, 13, 17), layout), rois(30, 2, extent=34)
    ours, theirs = (
        output_and_gradients(
            lambda x, op=op: op(x, boxes.to(x.device), (5, 4), 0.5, ratio, aligned),
            features,
            device=on,
        )
        for op, on in ((ops.roi_align, device), (torchvision.ops.roi_align, "cpu"))
    )
    assert_close(ours, theirs, **CLOSE)
    assert ours[0].is_contiguous()


def test_an_output_of_many_rows_and_boxes_as_a_list(device):
    features, boxes = uniform(2, 16, 20, 20), [rois(n, 1, seed=n)[:, 1:] for n in (2, 3)]
    ours, theirs = (
        output_and_gradients(
            lambda x, op=op: op(x, [b.to(x) for b in boxes], 37), features, device=on
        )
        for op, on in ((ops.roi_align, device), (torchvision.ops.roi_align, "cpu"))
    )
    assert_close(ours, theirs, atol=2e-3, rtol=1e-4)


def test_the_pyramid_is_torchvisions_multi_scale_pooler(device):
    levels = [uniform(2, 16, 128 >> i, 160 >> i, seed=i) for i in range(4)]
    boxes = [clustered_boxes(600, seed, extent=500)[::20] for seed in range(2)]
    boxes[1][:, 2:] += 600 * uniform(30, 1)
    peer = torchvision.ops.MultiScaleRoIAlign(list("abcd"), 7, 2)

    def ours(*maps):
        return ops.pyramid_roi_align(maps, [b.to(device) for b in boxes], 7, [4, 8, 16, 32], 2)

    def theirs(*maps):
        return peer(dict(zip("abcd", maps, strict=True)), boxes, [(512, 640)] * 2)

    wanted = output_and_gradients(theirs, *levels)
    assert all(gradient.any() for gradient in wanted[1:])
    assert_close(output_and_gradients(ours, *levels, device=device), wanted, **CLOSE)


def slow_crop(image, box, rows, columns, mode, fill):
    """One channel (H, W), straight from TensorFlow's description."""
    output = torch.full((rows, columns), fill, dtype=image.dtype)
    for i, j in itertools.product(range(rows), range(columns)):
        y, x = (
            (low + (step / (count - 1) if count > 1 else 0.5) * (high - low)) * (side - 1)
            for low, high, step, count, side in zip(
                box[:2], box[2:], (i, j), (rows, columns), image.shape, strict=True
            )
        )
        if 0 <= y <= image.shape[0] - 1 and 0 <= x <= image.shape[1] - 1:
            if mode == "nearest":
                y, x = math.floor(y + 0.5), math.floor(x + 0.5)
            above, below = (
                image[row, math.floor(x)].lerp(image[row, math.ceil(x)], x % 1)
                for row in (math.floor(y), math.ceil(y))
            )
            output[i, j] = above.lerp(below, y % 1)
    return output


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("size", [(4, 5), (1, 3), (2, 1)])
def test_resize_and_crop_equals_a_slow_loop(device, mode, size):
    images, index = uniform(2, 1, 6, 9, dtype=torch.float64), torch.arange(12) % 2
    boxes = uniform(12, 4, seed=1, dtype=torch.float64) * 1.4 - 0.2
    wanted = [
        slow_crop(images[i, 0], box, *size, mode, -3.0)
        for i, box in zip(index, boxes.tolist(), strict=True)
    ]
    crops = ops.resize_and_crop(
        images.to(device), boxes.to(device), index.to(device), size, mode, -3
    )
    assert_close(crops[:, 0].cpu(), torch.stack(wanted))


def test_a_whole_image_crop_keeps_its_edges_and_rounds_halves_up(device):
    row, box = (
        torch.arange(4.0, device=device).view(1, 1, 1, 4),
        torch.tensor([[0.0, 0, 1, 1]], device=device),
    )
    crop = ops.resize_and_crop(row, box, box[:, 0].long(), (1, 7), "nearest", fill=-1)
    assert crop.flatten().tolist() == [0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("channels", [3, 45])
def test_roi_pool_and_its_gradient_are_torchvisions(device, layout, channels):
    features = in_layout((uniform(2, channels, 13, 17) * 9).round() - 4, layout)  # with ties
    boxes = rois(30, 2, extent=34).round()
    ours, theirs = (
        output_and_gradients(
            lambda x, op=op: op(x, boxes.to(x.device), (3, 4), 0.5), features, device=on
        )
        for op, on in ((ops.roi_pool, device), (torchvision.ops.roi_pool, "cpu"))
    )
    assert_close(ours, theirs, **CLOSE)


def region_op(name, boxes, size, seed):
    def op(x):
        on = boxes.to(x.device)
        if name == "align":
            return ops.roi_align(x, on, size, 0.7, seed % 3, seed % 2 == 0)
        if name == "pyramid":
            return ops.pyramid_roi_align(
                [x, x[:, :, ::2, ::2]], on * on.new_tensor([1, 9, 9, 9, 9]), size, [8, 16], 2
            )
        if name == "pool":
            return ops.roi_pool(x, on, size, 0.7)
        return ops.resize_and_crop(x, on[:, 1:] / 20, on[:, 0].long(), size, name, 0.5)

    return op


NAMES = ["align", "pyramid", "pool", "bilinear", "nearest"]


@pytest.mark.parametrize("name", NAMES)
@given(seeds, st.integers(0, 12), channel_counts, sizes, sizes, layouts, dtypes, st.booleans())
def test_any_input_gives_what_the_reference_gives(
    device, name, seed, count, channels, sides, size, layout, dtype, wild
):
    features = in_layout(uniform(2, channels, *sides, seed=seed, dtype=dtype), layout)
    boxes = rois(count, 2, seed, dtype, extent=12)
    if wild:
        boxes[:, 1:] = with_wild_values(boxes[:, 1:], seed)
        size = (size[0] % 2 + 1, size[1] % 2 + 1)  # A huge box has 256 x 256 samples in a bin.
    op = region_op(name, boxes, size, seed)
    assert_close(
        output_and_gradients(op, features, device=device),
        by_reference(op, features),
        atol=2e-3,
        rtol=1e-3,
    )


@pytest.mark.parametrize("name", NAMES)
def test_gradients_match_finite_differences(device, name):
    features = uniform(2, 2, 4, 5, dtype=torch.float64).to(device).requires_grad_()
    op = region_op(name, rois(4, 2, dtype=torch.float64, extent=8), (2, 3), 0)
    assert torch.autograd.gradcheck(op, features, nondet_tol=1e-12, fast_mode=True)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_features_keep_their_type_and_exact_boxes(device, name, dtype):
    features, op = uniform(2, 9, 8, 8).to(dtype), region_op(name, rois(6, 2, extent=10), (3, 3), 0)
    wanted = [result.to(dtype) for result in by_reference(op, features.float())]
    assert_close(output_and_gradients(op, features, device=device), wanted, atol=0.03, rtol=0.02)


@pytest.mark.parametrize("name", NAMES)
def test_the_deterministic_backward_pass_repeats_to_the_bit(device, name):
    features, op = (
        in_layout(uniform(2, 64, 9, 9), "channels_last"),
        region_op(name, rois(90, 2, extent=10), (5, 5), 0),
    )
    threads, runs = torch.get_num_threads(), []
    torch.use_deterministic_algorithms(True)
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            runs.append(output_and_gradients(op, features, device=device))
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_num_threads(threads)
    assert_close(*runs, atol=0, rtol=0)
    assert_close(runs[0], by_reference(op, features), atol=2e-3, rtol=1e-3)
