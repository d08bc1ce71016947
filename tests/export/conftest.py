import pytest

from detcli.cli.main import run


@pytest.fixture(scope="session")
def exported(made_once):
    """Gives the ONNX file of a trained run. Tracing is slow, so each form is made only once."""

    def export(folder, *flags):
        def fill(out):
            words = ["export", "--model", folder, "--out", out / "model.onnx", *flags]
            assert run(list(map(str, words))) == 0

        return made_once(f"{folder.name}-onnx{''.join(flags)}", fill) / "model.onnx"

    return export


@pytest.fixture(params=["yolo_run", "mask_run", "semantic_run"])
def trained(request):
    return request.getfixturevalue(request.param)
