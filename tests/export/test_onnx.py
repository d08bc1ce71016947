import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import detcli
from detcli.export import translations
from tests.cli.test_commands import lines_of
from tests.importers.test_darknet import IMPORT, NETWORKS, conv, pool, write_darknet
from tests.inference.test_predict import assert_best_squares


@pytest.mark.parametrize("flags", [(), ("--static",)])
def test_the_exported_file_scores_as_its_source(exported, trained, shapes, flags):
    file = exported(trained, *flags)
    source, copy = (detcli.evaluate(model, shapes) for model in (trained, file))
    for kind in source.keys() & {"bbox", "segm"}:
        assert source[kind]["AP"] > 0.01
        assert copy[kind]["AP"] == pytest.approx(source[kind]["AP"], abs=0.002)


def test_it_takes_other_sizes_and_images_with_no_detections(exported, trained, shapes):
    wide = Image.open(shapes / "val/val-0002.png").crop((0, 20, 128, 90))
    source, copy = detcli.load(trained), detcli.load(exported(trained))
    wanted = source.predict(wide, score=0.05)
    assert len(wanted)
    np.testing.assert_allclose(copy.predict(wide, score=0.05).boxes, wanted.boxes, atol=0.05)
    assert len(copy.predict(wide, score=1)) == 0


def test_it_holds_standard_operators_the_metadata_and_no_local_paths(exported, trained):
    model = onnx.load(file := exported(trained))
    assert {node.domain for node in model.graph.node} == {""}
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert json.loads(metadata["classes"]) == ["circle", "square", "triangle"]
    assert float(metadata["score_threshold"]) == json.loads(metadata["predict"])["score"]
    assert str(Path(detcli.__file__).parent).encode() not in file.read_bytes()


@pytest.mark.parametrize("size", [(64, 64), (118, 86)])
def test_an_imported_network_with_a_passthrough_layer_or_odd_sizes_exports(cli, few_shapes, size):
    passthrough = [
        ("route", {"layers": "-3"}),
        ("reorg", {"stride": 2}),
        ("route", {"layers": "-1,-3"}),
    ]
    write_darknet(
        [conv(8), pool(), conv(8), pool(), conv(16), *passthrough]
        if size == (64, 64)
        else NETWORKS["odd sizes"][0],
        size,
    )
    cli(*IMPORT)
    cli("export", "--model", "net.safetensors", "--out", "net.onnx")
    source, copy = (
        detcli.load(model).predict(few_shapes / "val/val-0001.png", score=0.01)
        for model in ("net.safetensors", "net.onnx")
    )
    assert len(source) > 20
    np.testing.assert_allclose(copy.scores, source.scores, atol=1e-4)


def test_a_wrong_translation_leaves_no_file(cli, yolo_run, monkeypatch):
    def never_suppress(boxes, scores, groups, iou_threshold):
        return translations.nms(boxes, scores, groups, 1.0)

    monkeypatch.setitem(
        translations.TRANSLATIONS, next(iter(translations.TRANSLATIONS)), never_suppress
    )
    assert (
        "differ from PyTorch's" in cli("export", "--model", yolo_run, "--out", "m.onnx", code=1).err
    )
    assert not list(Path().iterdir())


def test_a_setting_that_is_part_of_the_graph_is_refused(cli, exported, yolo_run, shapes):
    assert (
        "Export it again"
        in cli(
            "predict", shapes, "--model", exported(yolo_run), "--set", "predict.nms_iou=0.1", code=2
        ).err
    )


def test_the_manuals_example_gives_detclis_boxes_and_masks(
    exported, mask_run, few_shapes, tmp_path
):
    page = (Path(__file__).parents[2] / "docs/export.md").read_text()
    (program,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    Image.open(few_shapes / "train/train-0001.png").resize((300, 270)).save(
        photo := tmp_path / "a.png"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, exported(mask_run), photo])
    found, wanted = (
        [json.loads(line) for line in printed.splitlines()],
        detcli.load(mask_run).predict(photo),
    )
    assert found
    np.testing.assert_allclose([entry["box"] for entry in found], wanted.boxes, atol=0.1)
    np.testing.assert_allclose(
        [entry["area"] for entry in found], wanted.dense_masks().sum((1, 2)), rtol=0.01
    )


def test_other_classes_take_no_room_under_the_files_cap(cli, yolo_run, shapes):
    cli("export", "--model", yolo_run, "--set", "predict.max_detections=1", "--out", "m.onnx")
    predict = ("predict", shapes / "val", "--score", 0.1, "--no-draw")
    cli(*predict, "--model", yolo_run, "--out", "all")
    cli(*predict, "--model", "m.onnx", "--class", "square", "--out", "one")
    assert_best_squares(lines_of("one"), lines_of("all"))
    assert "pass --force" in cli("export", "--model", yolo_run, "--out", "m.onnx", code=2).err


WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None  # Importing it now fails.
import detcli
from detcli.cli.main import run
model, folder = sys.argv[1:]
detector = detcli.load(model, settings={"predict.tile": 64})
assert sum(map(len, detector.predict_many(folder, score=0.05)))
assert not run(["predict", folder, "--model", model, "--crops", "16", "--out", "found"])
assert not run(["eval", "--data", folder, "--model", model, "--out", "report"])
"""


@pytest.mark.parametrize("flags", [(), ("--static",)])
def test_an_exported_file_runs_without_pytorch(exported, trained, few_shapes, tmp_path, flags):
    command = [sys.executable, "-c", WITHOUT_TORCH, exported(trained, *flags), few_shapes / "val"]
    subprocess.run(command, check=True, cwd=tmp_path)
    assert (tmp_path / "found/objects.csv").is_file()


def test_export_tells_of_its_work_and_prints_only_the_path(cli, yolo_run):
    outcome = cli("export", "--model", yolo_run, "--out", "m.onnx")
    assert outcome.out == "m.onnx\n"
    size = f"{Path('m.onnx').stat().st_size / 1e6:.2f} MB"
    assert all(words in outcome.err for words in ("Tracing", "The check passed", size))
    assert "already exported" in cli("export", "--model", "m.onnx", "--out", "n.onnx", code=2).err
