import re
import shutil
from pathlib import Path

import onnx
import pytest

import detcli


@pytest.mark.parametrize("flags", [(), ("--static",)])
def test_a_quantised_file_is_smaller_and_scores_what_was_printed(cli, exported, trained, flags):
    *lines, path = cli("export", "--model", trained, "--int8", *flags, "--out", "m.onnx").out.split(
        "\n"
    )[:-1]
    assert (path, list(Path().iterdir())) == ("m.onnx", [Path("m.onnx")])
    assert Path(path).stat().st_size < 0.9 * exported(trained, *flags).stat().st_size
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(path).graph.node}

    copy = shutil.copytree(trained, "run")  # Beside a run, `eval` finds its validation images.
    source, quantised = detcli.evaluate(trained), detcli.evaluate(shutil.copy(path, copy))
    assert len(lines) == len(source.keys() & {"bbox", "segm"})
    for line in lines:
        kind, before, after = re.fullmatch(r"(\w+) AP: (\S+) before, (\S+) after", line).groups()
        assert float(before) == pytest.approx(source[kind]["AP"], abs=0.003)
        assert float(after) == pytest.approx(quantised[kind]["AP"], abs=0.001)
        assert float(after) > float(before) - 0.06


def test_a_model_without_its_run_needs_data(cli, yolo_run, few_shapes):
    words = (
        "export",
        "--model",
        shutil.copy(yolo_run / "best.safetensors", "."),
        "--out",
        "m.onnx",
    )
    assert "Pass --data" in cli(*words, "--int8", code=2).err
    assert "--int8" in cli(*words, "--data", few_shapes, code=2).err
    assert "bbox AP" in cli(*words, "--int8", "--data", few_shapes / "val").out
