"""Writes docs/commands.md from the commands' own help, so that the two cannot disagree."""

import inspect
from collections.abc import Iterator
from pathlib import Path

import click

from detcli.cli.main import detcli

PAGE = Path(__file__).parents[1] / "docs/commands.md"
_INTRODUCTION = """\
# Commands

<!-- Written by scripts/command_reference.py. Edit the command's help, and run that script. -->

This page lists every command and its options, as `detcli COMMAND --help` does. `--set` takes the
keys under [config](config.md). `detcli --version` prints the version.

Every command also takes `--debug`, which shows an error's traceback. All share the same
[exit codes](install.md#exit-codes).
"""


def page() -> str:
    contexts = list(_commands(click.Context(detcli, info_name="detcli")))
    contents = ["| Command | What it does |", "|---|---|"]
    for context in contexts:
        name = context.command_path
        summary = context.command.get_short_help_str(limit=200)
        contents.append(_row(f"[`{name}`](#{name.replace(' ', '-')})", summary))
    sections = [_section(context) for context in contexts]
    return _INTRODUCTION + "\n" + "\n\n".join(["\n".join(contents), *sections]) + "\n"


def _commands(context: click.Context) -> Iterator[click.Context]:
    """A context for each command under this one. A group only holds others, so it is left out."""
    if not isinstance(context.command, click.Group):
        yield context
        return
    for name, command in sorted(context.command.commands.items()):
        yield from _commands(click.Context(command, parent=context, info_name=name))


def _section(context: click.Context) -> str:
    command = context.command
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    parts = [f"## {context.command_path}", f"```\n{usage}\n```"]
    parts.append(inspect.cleandoc(command.help or "").replace("\b\n", ""))
    rows = [
        _option_row(option, context)
        for option in command.params
        if isinstance(option, click.Option) and "--debug" not in option.opts
    ]
    if rows:
        parts.append("\n".join(["| Option | Meaning |", "|---|---|", *rows]))
    return "\n\n".join(parts)


def _option_row(option: click.Option, context: click.Context) -> str:
    usage, meaning = ", ".join(option.opts + option.secondary_opts), [option.help or ""]
    if not option.is_flag:
        usage += " " + option.make_metavar(context).removesuffix(" RANGE")
    default = option.to_info_dict()["default"]
    if option.required:
        meaning.append("Required.")
    elif default is not None and not option.is_flag:
        meaning.append(f"Default: {default}.")
    return _row(f"`{usage}`", " ".join(meaning).strip())


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
