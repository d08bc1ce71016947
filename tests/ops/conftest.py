import pytest
import torch

from detcli.ops import backend


@pytest.fixture(params=["_cpu_avx2", "_cpu", "reference"])
def device(request, monkeypatch):
    """Routes the ops through each build in turn, and gives the device for their tensors."""
    if request.param == "reference":
        monkeypatch.setenv("DETCLI_OPS", "reference")
        return torch.device("cpu")
    if request.param == "_cpu_avx2" and "AVX" not in torch.backends.cpu.get_cpu_capability():
        pytest.skip("this CPU has no AVX2")
    kernels = backend.built(request.param)
    assert kernels, "the compiled ops did not load, so the reference would be tested on itself"
    monkeypatch.delenv("DETCLI_OPS", raising=False)
    monkeypatch.setattr(backend, "_best_for", lambda _: kernels)
    return torch.device("cpu")
