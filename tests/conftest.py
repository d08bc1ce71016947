import json
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

import detcli
from detcli.cli.main import run
from detcli.data.synth import write_shapes

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, code=0):
        capsys.readouterr()
        outcome = Outcome(run([str(argument) for argument in arguments]), *capsys.readouterr())
        assert outcome.code == code, outcome.err
        assert "This was not expected" not in outcome.err
        return outcome

    return invoke


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real datasets are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    write_shapes(folder, 96)
    return folder


@pytest.fixture(scope="session")
def few_shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few-shapes")
    write_shapes(folder, 10, size=64)
    return folder


@pytest.fixture(scope="session")
def yolo_run(shapes, tmp_path_factory):
    out = tmp_path_factory.mktemp("yolo")
    return detcli.train("smoke-yolov2", shapes, out, {"train.steps": 150})
