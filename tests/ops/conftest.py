import functools
import importlib.util
import os
from pathlib import Path

import pytest
import torch

from detcli.ops import backend

BUILDS = [*backend.cpu_builds(), "_cuda_emulated", "reference", "_cuda", "reference on cuda"]


def load_build(name):
    """`make sanitize` names a folder of its own builds."""
    if not (folder := os.environ.get("DETCLI_TEST_BUILDS")):
        return backend.built(name)
    spec = importlib.util.spec_from_file_location(name, next(Path(folder).glob(f"{name}.*")))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return backend.Kernels(module)


@pytest.fixture(autouse=True)
def several_threads():
    """Whatever the suite runs with, the kernels must be tested as they share out their work."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(threads, 2))
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def builds():
    return functools.cache(load_build)


@pytest.fixture(
    params=[build for build in BUILDS if torch.cuda.is_available() or not build.endswith("cuda")]
)
def device(request, monkeypatch, builds):
    """Routes the ops through each build in turn, and gives the device for their tensors."""
    build = request.param
    device = torch.device("cuda" if build.endswith("cuda") else "cpu")
    if build.startswith("reference"):
        monkeypatch.setattr(backend, "is_reference_forced", lambda: True)
        return device
    if build == "_cuda" and not backend.built(build) and not request.config.getoption("--gpu"):
        pytest.skip("the CUDA kernels were not built")
    kernels, fastest_for = builds(build), backend.fastest_for
    assert kernels, "the compiled ops did not load, so the reference would be tested on itself"
    monkeypatch.setattr(backend, "is_reference_forced", lambda: False)
    monkeypatch.setattr(
        backend, "fastest_for", lambda kind: kernels if kind == device.type else fastest_for(kind)
    )
    return device
