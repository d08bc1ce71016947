"""`detcli config`."""

import click


@click.group()
def config() -> None:
    """List and show the presets."""


@config.command("list")
def list_presets() -> None:
    """Name each preset, and what it is for."""
    from detcli.config.loader import presets
    from detcli.io.text import read_lines

    width = max(map(len, presets()))
    for name, file in presets().items():
        click.echo(f"{name:{width}}  {read_lines(file)[0].lstrip('# ')}")


@config.command()
@click.argument("preset")
def show(preset: str) -> None:
    """Print a preset with its comments, to save and edit."""
    from detcli.config.loader import find_config
    from detcli.io.text import read_text

    click.echo(read_text(find_config(preset)), nl=False)
