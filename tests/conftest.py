import json
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

import detcli
from detcli.cli.main import run
from tests.data.files import write_shapes

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="fail unless the CUDA kernels can run")


def pytest_sessionstart(session):
    if session.config.getoption("--gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.exit("--gpu was given, but PyTorch sees no CUDA GPU", returncode=1)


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


@pytest.fixture(scope="session")
def mask_run(few_shapes, tmp_path_factory):
    """Overfitted: it is validated on its training images."""
    settings = {
        "train.steps": 450,
        "train.batch_size": 2,
        "data.val_split": "train",
        "augment.flip": 0,
        "augment.hue": 0,
    }
    return detcli.train("smoke-maskrcnn", few_shapes, tmp_path_factory.mktemp("masks"), settings)
