import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from detcli.ops import winograd
from tests.ops.inputs import in_layout, layouts, output_and_gradients, uniform

widths, sides = st.sampled_from([16, 48, 176]), st.integers(1, 30)


@pytest.mark.parametrize("build", ["_cpu_avx2", "_cpu"])
@given(st.integers(1, 3), widths, widths, sides, sides, layouts)
def test_output_and_gradients_are_those_of_the_direct_convolution(
    builds, build, images, inputs, outputs, height, width, layout
):
    if build == "_cpu_avx2" and "AVX" not in torch.backends.cpu.get_cpu_capability():
        pytest.skip("this CPU has no AVX2")
    shapes = [(images, inputs, height, width), (outputs, inputs, 3, 3), (outputs,)]
    input, weight, bias = (uniform(*shape, seed=i) - 0.5 for i, shape in enumerate(shapes))
    tensors = (in_layout(input, layout), in_layout(weight, layout), bias)
    ours = output_and_gradients(lambda *t: winograd.Convolution.apply(builds(build), *t), *tensors)
    for result, wanted in zip(
        ours, output_and_gradients(lambda *t: F.conv2d(*t, padding=1), *tensors), strict=True
    ):
        assert (result - wanted).abs().max() < 1e-4 * wanted.abs().max()
