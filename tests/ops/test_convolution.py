import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from detcli.ops import backend, convolution
from tests.ops.inputs import in_layout, layouts, output_and_gradients, uniform

counts, widths, sides = st.integers(0, 3), st.sampled_from([16, 48, 176, 272]), st.integers(1, 30)
slopes = st.sampled_from([0.0, 0.1, 1.0])


@pytest.fixture(scope="module", params=backend.cpu_builds())
def kernels(request, builds):
    return builds(request.param)


def layer_of(images, inputs, outputs, height, width, size, layout):
    shapes = [(images, inputs, height, width), (outputs, inputs, size, size), (outputs,)]
    input, weight, bias = (uniform(*shape, seed=i) - 0.5 for i, shape in enumerate(shapes))
    return in_layout(input, layout), in_layout(weight, layout), bias


def assert_near(result, wanted):
    largest = wanted.abs().max().item() if wanted.numel() else 0
    torch.testing.assert_close(result, wanted, atol=1e-4 * max(largest, 1), rtol=0)


@given(counts, widths, widths, sides, sides, layouts)
def test_winograd_has_pytorchs_output_and_gradients(
    kernels, images, inputs, outputs, height, width, layout
):
    tensors = layer_of(images, inputs, outputs, height, width, 3, layout)
    ours = output_and_gradients(
        lambda *t: convolution.TrainableWinograd.apply(kernels, *t), *tensors
    )
    theirs = output_and_gradients(lambda *t: F.conv2d(*t, padding=1), *tensors)
    for pair in zip(ours, theirs, strict=True):
        assert_near(*pair)


@given(counts, widths, sides, sides, slopes)
def test_winograd_adds_a_shortcut_and_activates(kernels, images, channels, height, width, slope):
    input, weight, bias = layer_of(images, channels, channels, height, width, 3, "contiguous")
    layer = convolution.Layer(convolution.pack(kernels, weight), bias, slope)
    wanted = F.leaky_relu(F.conv2d(input, weight, bias, padding=1) + input, slope)
    assert_near(convolution.winograd(kernels, input, layer, input), wanted)


@given(
    counts,
    st.sampled_from([(3, 7), (3, 3), (65, 3), (300, 1)]),
    widths,
    sides,
    sides,
    st.integers(1, 2),
    slopes,
    layouts,
)
def test_the_direct_convolution_is_pytorchs(
    kernels, images, window, outputs, height, width, stride, slope, layout
):
    inputs, size = window
    input, weight, bias = layer_of(images, inputs, outputs, height, width, size, layout)
    sums = F.conv2d(input, weight, bias, stride, size // 2)
    shortcut = uniform(*sums.shape, seed=3)
    layer = convolution.Layer(convolution.pack(kernels, weight), bias, slope)
    ours = convolution.direct(kernels, input, layer, stride, size // 2, shortcut)
    assert_near(ours, F.leaky_relu(sums + shortcut, slope))


def test_a_nan_comes_through_relu(kernels):
    layer = convolution.Layer(convolution.pack(kernels, torch.ones(16, 1, 1, 1)), slope=0)
    assert (
        convolution.direct(kernels, torch.full((1, 1, 1, 1), torch.nan), layer, 1, 0).isnan().all()
    )
