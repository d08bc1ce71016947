import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detcli
from detcli.config.loader import load_config


def lines_of(folder):
    return [json.loads(line) for line in Path(folder, "predictions.jsonl").read_text().splitlines()]


def test_the_model_learns_the_shapes(yolo_run):
    assert detcli.evaluate(yolo_run)["bbox"]["AP50"] > 0.8


def test_a_run_folder_holds_what_it_promises(yolo_run):
    names = {
        "config.yaml",
        "best.safetensors",
        "last.safetensors",
        "state.safetensors",
        "metrics.jsonl",
        "curves.png",
    }
    assert names <= {file.name for file in yolo_run.iterdir()}
    assert "auto" not in load_config(yolo_run / "config.yaml").model.model_dump_json()


def test_validation_eval_and_a_file_of_predictions_agree(cli, yolo_run, shapes):
    last = yolo_run / "last.safetensors"
    validated = json.loads((yolo_run / "metrics.jsonl").read_text().splitlines()[-1])["bbox"]["AP"]
    evaluated = cli("eval", "--model", last, "--json").json["bbox"]["AP"]
    cli("predict", shapes, "--model", last, "--score", 0.001, "--no-draw", "--out", "p")
    from_file = cli("eval", "--predictions", "p/predictions.jsonl", "--data", shapes, "--json")
    assert validated == evaluated == pytest.approx(from_file.json["bbox"]["AP"], abs=1e-6)


def test_train_predict_and_eval_follow_one_another_with_no_options(cli, shapes):
    shutil.copytree(shapes / "val", "images")
    train = (
        "train",
        "--config",
        "smoke-yolov2",
        "--set",
        "train.steps=2",
        "--set",
        "data.generate=8",
    )
    assert [Path(cli(*train).out.strip()).name for _ in range(2)] == ["train-1", "train-2"]
    assert "train-2" in cli("predict", "images").err
    assert (
        len(lines_of("runs/predict-1")) == len(list(Path("runs/predict-1/images").iterdir())) == 24
    )
    assert "bbox by class" in cli("eval").out


def test_the_word_images_is_skipped_where_it_is_no_path(cli, yolo_run, shapes):
    cli("predict", "images", shapes / "val" / "val-000[12].png", "--model", yolo_run, "--out", "p")
    assert [Path(line["image"]).name for line in lines_of("p")] == ["val-0001.png", "val-0002.png"]


def test_python_and_the_command_give_the_same_detections(cli, yolo_run, shapes):
    photo = shapes / "val/val-0001.png"
    cli("predict", photo, "--model", yolo_run, "--score", 0.2, "--out", "p")
    (line,), detector = lines_of("p"), detcli.load(yolo_run)
    assert (line["width"], line["height"]) == (128, 128)
    assert line["detections"]
    with Image.open(photo) as image:
        for source in (photo, str(photo), image, np.asarray(image)):
            found = detector.predict(source, score=0.2)
            assert np.array_equal(found.boxes, np.float32([d["box"] for d in line["detections"]]))
            assert [detector.classes[k] for k in found.labels] == [
                d["label"] for d in line["detections"]
            ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --config yolov2-resnet", "did you mean 'yolov2-resnet18'"),
        ("train --config yolov2", "Pass --data"),
        ("train --config yolov2 --data nowhere", "nowhere does not exist"),
        ("train --config yolov2 --data .", "no labels in a known format"),
        ("train --config yolov2 --set train.epoch=3", "did you mean 'train.epochs'"),
        ("train --config yolov2 --device tpu", "no device 'tpu'"),
        ("train --config yolov2 --out .", "--force"),
        ("train --resume .", "has no config.yaml"),
        ("predict nothing.jpg", "Found no images"),
        ("predict a.png", "runs/ holds none"),
        ("predict a.png --model a.png", "a.png: is not a safetensors file"),
        ("eval --model nowhere", "nowhere does not exist"),
        ("eval --min AP50=70", "a fraction"),
    ],
)
def test_a_mistake_gets_a_sentence_and_exit_code_2(cli, arguments, message):
    Image.new("RGB", (8, 8)).save("a.png")
    assert message in cli(*arguments.split(), code=2).err
    assert not Path("runs").exists()


def test_a_shown_preset_is_a_config(cli):
    assert "yolov2-tiny" in cli("config", "list").out
    Path("mine.yaml").write_text(cli("config", "show", "yolov2").out)
    assert load_config("mine.yaml") == load_config("yolov2")


@pytest.mark.parametrize(
    "arguments", ["--help", "config list", "eval --predictions r.json --data {}"]
)
def test_commands_that_run_no_model_do_not_import_torch(arguments, shapes, tmp_path):
    (tmp_path / "r.json").write_text("[]")
    program = (
        "import sys; from detcli.cli.main import run; "
        "sys.exit(run(sys.argv[1:]) or 'torch' in sys.modules)"
    )
    words = [word.format(shapes) for word in arguments.split()]
    assert subprocess.run([sys.executable, "-c", program, *words], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("words", ["train --config yolov2 --val", "eval --data"])
def test_a_second_dataset_is_refused(cli, few_shapes, words):
    *command, flag = words.split()
    twice = (flag, few_shapes / "train", flag, few_shapes / "val")
    assert f"{flag} was given more than once" in cli(*command, *twice, code=2).err
