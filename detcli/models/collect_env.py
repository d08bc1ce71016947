"""What `detcli doctor` reports: versions, devices, the compiled ops and how to get them."""

import platform
from importlib.metadata import version
from typing import Any

import cv2
import torch

from detcli.models.devices import gpu_problem, has_nvidia_gpu
from detcli.ops.backend import cuda_problem, is_reference_forced, kernels_for, kernels_on
from detcli.ops.self_check import check_ops

_REINSTALL = "then install detcli again from its clone: pip install --force-reinstall --no-deps ."


def collect_env() -> dict[str, Any]:
    """Describe the installation, and check each compiled op on each device."""
    devices, advice = {"cpu": platform.machine()}, []
    if cpu := kernels_for("cpu"):
        vectors = {"_cpu": "portable", "_cpu_avx2": "AVX2", "_cpu_avx512": "AVX-512"}[cpu.name]
        devices["cpu"] += f", {vectors} kernels, {cpu.threads()} threads"
    if torch.backends.mps.is_available():
        devices["mps"] = "Apple GPU, reference ops"
    if is_reference_forced():
        advice.append("DETCLI_OPS=reference is set. Unset it to use the compiled ops.")
    elif not cpu:
        advice.append(f"For ops that are many times faster, install a C++ compiler, {_REINSTALL}")

    for index in range(max(torch.cuda.device_count(), has_nvidia_gpu())):
        if problem := gpu_problem(index):
            advice.append(problem)
            continue
        devices[f"cuda:{index}"] = name = torch.cuda.get_device_name(index)
        if kernels_for("cuda") and (problem := cuda_problem(index)):
            advice.append(
                f"detcli's kernels cannot run on the {name} ({problem}), so slower ops do. On this "
                f"machine, put an nvcc that suits its driver on PATH, {_REINSTALL}"
            )
        elif cpu and not kernels_for("cuda"):
            advice.append(
                f"For faster ops on the {name}, put an nvcc that suits it on PATH, {_REINSTALL}"
            )
    # Where the reference runs, there is nothing to compare it with.
    compiled = [name for name in devices if kernels_on(torch.device(name))]
    return {
        "versions": {
            "detcli": version("detcli"),
            "python": platform.python_version(),
            "torch": torch.__version__,
            "opencv": cv2.__version__,
        },
        "devices": devices,
        "ops": {kind: "compiled" if kernels_for(kind) else "reference" for kind in ("cpu", "cuda")},
        "checks": {name: check_ops(torch.device(name)) for name in compiled},
        "advice": list(dict.fromkeys(advice)),
    }
