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
from scripts import command_reference

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
KEYS = set(schema.keys())


def commands():
    for text in PAGES.values():
        for block in re.findall(
            r"```(?:sh|console)\n(.*?)```", text.replace("\\\n", ""), re.DOTALL
        ):
            yield from re.findall(r"(?:^|[|/$] ?|-m )detcli (.*)", block, re.MULTILINE)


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
def test_a_page_names_only_keys_that_exist(page):
    named = re.findall(
        r"(?:`|--set '?)((?:model|data|augment|train|predict)\.[\w.]*\w)", PAGES[page]
    )
    assert set(named) - KEYS <= {"data.yaml"}


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_each_link_leads_to_a_file_and_a_heading(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = folder / (file or page)
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_command_reference_is_up_to_date():
    remedy = "docs/commands.md is stale. Run: .venv/bin/python scripts/command_reference.py"
    assert PAGES["commands.md"] == command_reference.page(), remedy


def test_the_install_page_has_every_environment_variable_that_is_read():
    in_python = r'(?:environ(?:\.\w+\(|\[)|getenv\()"(\w+)"|"(\w+)" (?:not )?in os\.environ'
    in_cmake = r"ENV\{(\w+)\}"
    files = [*ROOT.glob("detcli/**/*.py"), *ROOT.glob("cmake/*"), ROOT / "CMakeLists.txt"]
    source = "\n".join(file.read_text("utf-8") for file in files)
    read = {"".join(groups) for groups in re.findall(f"{in_python}|{in_cmake}", source)}
    assert {"DETCLI_OPS", "DETCLI_CUDA", "CUDA_VISIBLE_DEVICES"} <= read  # One of each pattern.
    section = PAGES["install.md"].partition("## Environment variables")[2]
    assert read - set(re.findall(r"`(\w+)`", section)) == set()


def test_the_architecture_page_names_every_package_and_only_files_that_exist():
    page, source = PAGES["architecture.md"], ROOT / "detcli"
    packages = {file.parent.name for file in source.glob("*/__init__.py")}
    assert {name for name in packages if f"| `{name}` |" not in page} == set()
    files = re.findall(r"`([\w/]+\.py)`", page)
    assert [f for f in files if not (source / f).exists() and not (ROOT / f).exists()] == []


def test_every_preset_and_op_is_described():
    assert all(f"`{preset}`" in PAGES["training.md"] for preset in presets())
    assert all(f"\n{name}(" in PAGES["ops.md"] for name in ops.__all__)
