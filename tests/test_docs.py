"""The manual against the product."""

import re
import shlex
from pathlib import Path

import click
import pytest

from detcli import ops
from detcli.cli.main import detcli
from detcli.config import schema
from detcli.config.loader import presets

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
KEYS = set(schema.keys())


def commands():
    for text in PAGES.values():
        for block in re.findall(r"```sh\n(.*?)```", text.replace("\\\n", ""), re.DOTALL):
            yield from re.findall(r"(?:^|[|/] ?|-m )detcli (.*)", block, re.MULTILINE)


@pytest.mark.parametrize("line", sorted(set(commands())))
def test_each_command_in_the_manual_parses(line):
    command, words = detcli, shlex.split(line, comments=True)
    while isinstance(command, click.Group):
        command = command.commands[words.pop(0)]
    assert command.make_context(command.name, words).args == []


def test_the_config_page_has_every_key():
    leaves = {key for key in KEYS if not any(other.startswith(f"{key}.") for other in KEYS)}
    assert [
        key for key in leaves if f"`{key}`" not in PAGES["config.md"] and ".layers." not in key
    ] == []


@pytest.mark.parametrize("page", PAGES)
def test_a_page_names_only_keys_and_pages_that_exist(page):
    named = re.findall(
        r"(?:`|--set '?)((?:model|data|augment|train|predict)\.[\w.]*\w)", PAGES[page]
    )
    assert set(named) - KEYS <= {"data.yaml"}
    for link in re.findall(r"\]\(([^)#]+)", PAGES[page]):
        assert (ROOT / ("" if page == "README.md" else "docs") / link).exists()


def test_every_preset_and_op_is_described():
    assert all(f"`{preset}`" in PAGES["training.md"] for preset in presets())
    assert all(f"\n{name}(" in PAGES["ops.md"] for name in ops.__all__)
