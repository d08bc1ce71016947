"""What programs can rely on, a line for each fact.

To record new lines in `surface.txt`, run this file as a program. It removes none: a line goes by
hand, and only once CHANGELOG.md gives the step that users must take.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import tempfile
from pathlib import Path
from typing import Literal, get_args, get_origin

import click
import pytest

import detcli
from detcli import ops
from detcli.cli import main
from detcli.config import schema
from detcli.config.loader import presets
from detcli.config.section import flattened
from detcli.importers.model_zoo import MODEL_URLS
from detcli.inference.backends.onnx_runtime import INPUTS, OUTPUTS

SNAPSHOT, RUN = Path(__file__).with_name("surface.txt"), Path(__file__).parent / "v1/run"


def command_lines(command, words):
    yield f"command {words} requires {[p.name for p in command.params if p.required]}"
    for position, parameter in enumerate(command.params):
        if isinstance(parameter, click.Argument):
            yield f"argument {words} {position} takes {parameter.nargs}"
            continue
        for flag in parameter.opts + parameter.secondary_opts:
            kind = "nothing" if parameter.is_flag else "values" if parameter.multiple else "a value"
            yield f"flag {words} {flag} takes {kind}"
            if parameter.multiple:  # A flag that may be repeated still takes one value.
                yield f"flag {words} {flag} takes a value"
            yield from (f"flag {words} {flag} {c}" for c in getattr(parameter.type, "choices", ()))
    for name, inner in getattr(command, "commands", {}).items():
        yield from command_lines(inner, f"{words} {name}")


def choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for argument in get_args(annotation) for choice in choices(argument)]


def config_lines(section=schema.Config, prefix=""):
    """A stored config leaves out keys, so their defaults are promises too."""
    for name, field in section.model_fields.items():
        inner = list(schema._sections_in(field.annotation))
        if not inner:
            default = "" if field.is_required() else field.get_default(call_default_factory=True)
            yield f"key {prefix}{name} = {default!r}"
        yield from (f"key {prefix}{name} may be {word}" for word in choices(field.annotation))
        for each in inner:
            yield from config_lines(each, f"{prefix}{name}.")


def signature_lines(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    yield f"python {name} requires {[p.name for p in parameters if p.default is p.empty]}"
    for position, parameter in enumerate(parameters):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else position
        yield f"python {name} {place} {parameter.replace(annotation=parameter.empty)}"


def python_lines(module):
    for name in module.__all__:
        value, name = getattr(module, name), f"{module.__name__}.{name}"
        yield f"python {name}"
        if inspect.isfunction(value) or dataclasses.is_dataclass(value) or value is ops.BoxCoder:
            yield from signature_lines(name, value)
        for member, inner in vars(value).items() if inspect.isclass(value) else ():
            if not member.startswith("_"):
                yield f"python {name}.{member}"
                yield from signature_lines(f"{name}.{member}", inner) if callable(inner) else ()


def fields(value, path):
    if isinstance(value, list):
        for item in value:
            yield from fields(item, f"{path}[]")
    for key, inner in flattened(value).items() if isinstance(value, dict) else ():
        yield f"field {path} {key}"
        yield from fields(inner, f"{path} {key}")


def output_lines():
    """From real commands, run in the current folder."""

    def run(*words):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert main.run([str(word) for word in words]) == 0
        return printed.getvalue()

    data = RUN / "data"
    run("train", "--config", RUN / "config.yaml", "--set", "train.steps=2", "--out", "run")
    run("eval", "--model", RUN, "--voc", "--out", "report")
    run("predict", data / "val", "--model", RUN, "--out", "found")
    checked = run("data", "check", data, "--json", "--set", "data.class_map={absent: null}")
    doctor = json.loads(run("doctor", "--json"))
    printed = {
        "eval": json.loads(run("eval", "--model", RUN, "--json")),
        "data check": json.loads(checked),
        "bench": json.loads(run("bench", "--model", RUN.parent / "yolov2.onnx", "--json")),
        "doctor": doctor | {"devices": [], "checks": []},  # Their keys follow the machine.
    }
    for command, value in printed.items():
        yield from fields(value, command)
    for file in Path().glob("*/[!.]*"):
        yield f"file {file.as_posix()}"
        if file.suffix == ".csv":
            header = file.read_text("utf-8-sig").splitlines()[0]
            yield from (f"column {file.name} {i} {c}" for i, c in enumerate(header.split(",")))
        elif file.suffix in (".json", ".jsonl"):
            texts = file.read_text().splitlines() if file.suffix == ".jsonl" else [file.read_text()]
            yield from (line for text in texts for line in fields(json.loads(text), file.name))


def surface():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        outputs = list(output_lines())
    return {
        *command_lines(main.detcli, "detcli"),
        *config_lines(),
        *python_lines(detcli),
        *python_lines(ops),
        *outputs,
        *(f"preset {name}" for name in presets()),
        *(f"model {name}" for name in MODEL_URLS),
        *(f"onnx input {name}" for name in INPUTS),
        *(f"onnx output {position} {name}" for position, name in enumerate(OUTPUTS)),
    }


def recorded():
    return set(SNAPSHOT.read_text().splitlines())


@pytest.fixture(scope="module")
def offered():
    return surface()


def test_all_that_was_offered_still_is(offered):
    assert sorted(recorded() - offered) == []


def test_all_that_is_offered_has_been_recorded(offered):
    assert sorted(offered - recorded()) == [], f"If these are meant as promises, run {__file__}"


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(recorded() | surface())))
