"""`detcli doctor`."""

import json
import platform
from importlib.metadata import version

import click

from detcli.cli import options


@click.command()
@options.as_json
@options.debug
def doctor(as_json: bool) -> None:
    """Show what is installed and built."""
    import torch

    from detcli.ops.backend import kernels_for

    report = {
        "versions": {
            "detcli": version("detcli"),
            "python": platform.python_version(),
            "torch": torch.__version__,
        },
        "ops": {
            device: "compiled" if kernels_for(device) else "reference" for device in ("cpu", "cuda")
        },
    }
    if as_json:
        click.echo(json.dumps(report, indent=2))
        return
    for section, values in report.items():
        click.echo(f"{section}: " + ", ".join(f"{name} {value}" for name, value in values.items()))
