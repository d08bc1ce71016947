"""`detcli doctor`."""

import json

import click

from detcli.cli import options
from detcli.errors import DetcliError


@click.command()
@options.as_json
def doctor(as_json: bool) -> None:
    """Show what is installed and built, and check each op on each device."""
    from detcli.models.collect_env import collect_env

    env = collect_env()
    if as_json:
        click.echo(json.dumps(env, indent=2))
    else:
        click.echo(", ".join(f"{name} {number}" for name, number in env["versions"].items()))
        click.echo("Devices: " + ", ".join(f"{d} ({kind})" for d, kind in env["devices"].items()))
        click.echo("Ops: " + ", ".join(f"{kind} on {d}" for d, kind in env["ops"].items()))
        for device, outcomes in env["checks"].items():
            click.echo(f"Against the references, on {device}:")
            click.echo("\n".join(f"  {name}: {outcome}" for name, outcome in outcomes.items()))
        for advice in env["advice"]:
            click.echo(advice)
    if any(set(outcomes.values()) - {"ok"} for outcomes in env["checks"].values()):
        raise DetcliError("Some ops fail their check. Set DETCLI_OPS=reference to do without them.")
