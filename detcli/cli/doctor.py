"""`detcli doctor`."""

import json
import platform
from typing import Any

import click

from detcli.cli import options
from detcli.errors import DetcliError

_REINSTALL = "then install detcli again from its clone: pip install --force-reinstall --no-deps ."


@click.command()
@options.as_json
@options.debug
def doctor(as_json: bool) -> None:
    """Show what is installed and built, and check each op on each device."""
    report = _examine()
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        click.echo(", ".join(f"{name} {number}" for name, number in report["versions"].items()))
        click.echo(
            "Devices: " + ", ".join(f"{name} ({kind})" for name, kind in report["devices"].items())
        )
        click.echo(
            "Ops: " + ", ".join(f"{kind} on {device}" for device, kind in report["ops"].items())
        )
        for device, outcomes in report["checks"].items():
            click.echo(f"Against the references, on {device}:")
            click.echo("\n".join(f"  {name}: {outcome}" for name, outcome in outcomes.items()))
        for advice in report["advice"]:
            click.echo(advice)
    if any(
        outcome != "ok" for outcomes in report["checks"].values() for outcome in outcomes.values()
    ):
        raise DetcliError("Some ops fail their check. Set DETCLI_OPS=reference to do without them.")


def _examine() -> dict[str, Any]:
    from importlib.metadata import version

    import cv2
    import torch

    from detcli.models.devices import gpu_problem, has_nvidia_gpu
    from detcli.ops.backend import cuda_problem, is_reference_forced, kernels_for, kernels_on
    from detcli.ops.self_check import check_ops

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
    return {
        "versions": {
            "detcli": version("detcli"),
            "python": platform.python_version(),
            "torch": torch.__version__,
            "opencv": cv2.__version__,
        },
        "devices": devices,
        "ops": {kind: "compiled" if kernels_for(kind) else "reference" for kind in ("cpu", "cuda")},
        # Where the reference runs, there is nothing to compare it with.
        "checks": {
            name: check_ops(device) for name in devices if kernels_on(device := torch.device(name))
        },
        "advice": list(dict.fromkeys(advice)),
    }
