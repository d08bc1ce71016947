"""No command writes over an input, into a dataset, or over a file that detcli did not write."""

import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detcli.cli.main import run
from tests.datasets.files import ONE_IMAGE, YOLO, Read, coco, lay_out, photo, voc, write
from tests.importers.test_darknet import SMALL, write_darknet

V1 = Path(__file__).parents[1] / "promises/v1"
MODEL = V1 / "yolov2.safetensors"
QUICK = "--config smoke-yolov2 --set train.steps=1 --set train.batch_size=2"
YOLO_SET = {
    "data.yaml": "train: images/train\nval: images/val\nnames:\n  0: cat\n  1: dög\n",
    **{f"images/{split}/{split}.jpg": None for split in ("train", "val")},
    **{f"labels/{split}/{split}.txt": YOLO for split in ("train", "val")},
}


def contents(folder="."):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def names(folder):
    files = (file.relative_to(folder) for file in contents(folder))
    return sorted(file.as_posix() for file in files if not file.name.startswith("."))


@pytest.fixture
def sets(cli):
    """`ds` is a COCO set and `y` a YOLO one, and neither was written by detcli."""
    shutil.copytree(V1 / "run/data", "ds")
    for file in Path("ds").glob("*/annotations.json"):
        file.write_text(json.dumps(json.loads(file.read_text()), indent=1))
    lay_out(Path("y"), YOLO_SET)


@pytest.fixture
def refused(cli):
    def check(line):
        before = contents()
        message = cli(*line.split(), code=2).err
        assert contents() == before
        return message

    return check


@pytest.mark.parametrize(
    "line",
    [
        "data convert y/data.yaml y --to yolo",
        "data convert y/data.yaml y/copy --to coco",
        "data convert ds/train ds --to coco",
        "data convert ds/train ds/more --to voc",
        "data convert ds . --to yolo",
        "data convert ds y --to yolo",
        "data synth ds",
        "data synth ds/more",
        "data preview y --out y/images/train/train.jpg",
        "data preview y --out y/images/train/sheet.png",
        "data preview ds/train --out ds/val",
        f"train {QUICK} --data ds --out ds/val",
        f"train {QUICK} --data ds --out ds",
        f"train {QUICK} --data ds --out y/labels/val",
        f"predict ds/train --model {MODEL} --out ds/val",
        f"predict ds/train --model {MODEL} --out y/images",
        f"predict ds/train --model {MODEL} --out y",
        f"eval --model {MODEL} --data ds --out ds/val",
        f"compare {V1 / 'run'} --out ds/train",
    ],
)
def test_nothing_is_written_into_a_dataset(sets, refused, line):
    assert "--force" not in refused(f"{line} --force").replace("--force does not", "")


def test_a_dataset_that_detcli_wrote_is_a_dataset_too(cli, refused):
    cli("data", "synth", "ds", "--count", 4, "--size", 32)
    assert "inside the dataset" in refused(f"predict ds/train --model {MODEL} --out ds/val --force")
    assert "inside the dataset" in refused(f"train {QUICK} --out ds --force")


def test_results_beside_the_photos_and_beside_a_model_are_allowed(cli, sets):
    before = Read(Path("y"))
    with chdir("y"):
        cli("train", *QUICK.split(), "--data", ".")
        cli("train", "--resume", "runs/train-1", "--set", "train.steps=2")
        cli("predict", ".", "--out", "found", "--dataset", "voc")
        cli("predict", ".", "--out", "found", "--force")
        cli("data", "preview", ".")
        cli("compare", "runs/train-1")
        model = contents("runs/train-1")
        cli("eval", "--out", "runs/train-1", "--force")
        cli("eval", "--out", "runs/train-1/report")
        assert contents("runs/train-1").items() >= model.items()
        assert "in 2 images" in cli("predict", ".").out
    after = Read(Path("y"))
    assert (after.objects("train"), after.problems) == (before.objects("train"), before.problems)


def test_splits_can_be_converted_one_by_one_and_a_run_can_lie_above_its_data(cli, sets):
    for split in ("train", "val"):
        cli("data", "convert", f"ds/{split}", f"new/{split}", "--to", "voc")
    cli("train", *QUICK.split(), "--data", "ds", "--out", ".", "--force")
    assert Path("best.safetensors").is_file()


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("proj/config.yaml", "train --config smoke-yolov2 --out proj"),
        ("proj/data/train/annotations.json", "train --config smoke-yolov2 --out proj"),
        ("proj/objects.csv", f"predict y --model {MODEL} --out proj"),
        ("proj/images", f"predict y --model {MODEL} --out proj"),
        ("proj/metrics.json", f"eval --model {V1 / 'run'} --out proj"),
        ("proj/comparison.png", f"compare {V1 / 'run'} --out proj"),
        ("proj/data.yaml", "data convert ds proj --to yolo"),
        ("proj/sheet.png", "data preview ds --out proj/sheet.png"),
        ("proj/m.onnx", f"export --model {MODEL} --out proj/m.onnx"),
        ("proj/m.safetensors", "import darknet a.cfg a.weights --out proj/m.safetensors"),
    ],
)
def test_a_file_that_detcli_did_not_write_is_not_replaced(sets, refused, file, line):
    photo(file) if file.endswith(".png") else write(file, "mine: 1\n")
    assert file.removeprefix("proj/") in refused(f"{line} --force")


def test_an_input_is_not_an_output(cli, refused):
    write_darknet(SMALL)
    shutil.copytree(V1 / "run", "run")
    for line in (
        "import darknet net.cfg net.weights --out net.weights",
        f"train {QUICK} --init run --out run",
        "train --config run/config.yaml --out run",
    ):
        assert "input" in refused(f"{line} --force")
    message = refused("import darknet net.cfg net.weights --out run/best.safetensors --force")
    assert "belongs to a run" in message


def test_a_link_is_not_written_through(cli, sets, refused):
    cli("predict", "y", "--model", MODEL, "--out", "p")
    Path("p/objects.csv").unlink()
    Path("p/objects.csv").symlink_to(Path("y/data.yaml").absolute())
    assert "objects.csv" in refused(f"predict y --model {MODEL} --out p --force")


def test_force_replaces_all_of_the_earlier_predictions_and_nothing_else(cli, sets):
    predict = ("predict", "--model", MODEL, "--score", 0.05, "--out", "p")
    cli(*predict, "ds", "--crops", 16, "--dataset", "yolo")
    mine = ["crops/notes.txt", "images/mine.jpg"]
    for name in mine:
        write(f"p/{name}", "mine")
    cli(*predict, "ds/val/val-0001.png", "--force")
    fresh = ["images.csv", "images/val-0001.jpg", "objects.csv", "predictions.jsonl", "review.csv"]
    assert names("p") == sorted([*mine, *fresh, "summary.csv"])
    assert not Path("p/dataset").exists()


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "labelme", "synth"])
def test_force_replaces_all_of_an_earlier_dataset(cli, sets, format):
    first = (
        ("synth", "out", "--count", 4)
        if format == "synth"
        else ("convert", "ds", "out", "--to", format)
    )
    cli("data", *first)
    write("out/README.md", "mine")
    lay_out(Path("one"), {"a.jpg": None, **ONE_IMAGE["voc"]})
    cli("data", "convert", "one", "out", "--to", "yolo", "--force")
    assert names("out") == ["README.md", "classes.txt", "data.yaml", "images/a.jpg", "labels/a.txt"]


@pytest.mark.parametrize(
    "line",
    [
        f"eval --model {V1 / 'run'} --out out",
        f"compare {V1 / 'run'} --out out",
        "data preview ds --out out",
        "data preview ds --out sheet.png",
        "data preview ds --out sheet.jpg",
        "import darknet net.cfg net.weights --out net.safetensors",
        f"train {QUICK} --set data.generate=4 --out out",
    ],
)
def test_a_command_replaces_its_own_output_with_force_only(cli, sets, refused, line):
    write_darknet(SMALL)
    cli(*line.split())
    assert "pass --force" in refused(line)
    cli(*line.split(), "--force")


def test_a_folder_with_no_manifest_is_not_replaced(cli, sets, refused):
    predict = f"predict ds/val --model {MODEL} --out p"
    cli(*predict.split())
    Path("p/.detcli-predict.jsonl").unlink()
    assert "detcli did not write" in refused(f"{predict} --force")


def test_corrected_labels_are_the_users_work(cli, sets, refused):
    predict = f"predict ds/val --model {MODEL} --dataset labelme --out p"
    cli(*predict.split())
    labels = Path("p/dataset/all/val-0001.json")
    labels.write_text(json.dumps(json.loads(labels.read_text()) | {"shapes": []}, indent=2))
    assert "val-0001.json" in refused(f"{predict} --force")


def test_a_run_is_replaced_only_once_a_new_model_is_saved(cli, sets):
    shutil.copytree(V1.with_name("v1-e2b2c50") / "run", "run")
    before, train = contents("run"), f"train {QUICK} --data ds --out run --force".split()
    diverging = [
        "--set",
        "train.steps=90",
        "--set",
        "train.learning_rate=1e30",
        "--set",
        "train.warmup=0",
    ]
    assert "Nothing had been saved" in cli(*train, *diverging, code=1).err
    assert contents("run").items() >= before.items()

    cli(*train)
    assert "model.family" not in cli("compare", "run").out
    assert len(json.loads(Path("run/run.json").read_text())["starts"]) == 1
    assert [
        json.loads(row)["step"] for row in Path("run/metrics.jsonl").read_text().splitlines()
    ] == [1, 1]


def test_a_second_run_leaves_none_of_the_firsts_generated_images(cli):
    train = f"train {QUICK} --out run --force".split()
    cli(*train, "--set", "data.generate=8", "--set", "train.tensorboard=true")
    cli(*train, "--set", "data.generate=4")
    assert len(list(Path("run").glob("data/*/*.png"))) == 5
    assert not Path("run/tensorboard").exists()


COMMANDS = [
    f"train {QUICK} --data ds --out {{}}",
    f"train {QUICK} --set data.generate=2 --init run --out {{}}",
    "predict ds/train --model run --crops 8 --dataset yolo --out {}",
    "predict y --model run --dataset coco --out {}",
    "eval --model run --data ds --out {}",
    "compare run --out {}",
    "data preview y --out {}",
    "data preview ds --out {}/preview.png",
    "data convert y/data.yaml {} --to yolo",
    "data convert ds {} --to coco",
    "data convert ds/val/annotations.json {} --to voc",
    "data synth {} --count 2 --size 32",
    "import darknet net.cfg net.weights --out {}/best.safetensors",
    "export --model run --out {}/model.onnx",
]
PLACES = [
    *(".", "new", "new/inner", "run", "run/data", "proj", "proj/data", "link"),
    *("ds", "ds/val", "ds/new", "y", "y/images", "y/labels/val", "y/images/train/new"),
]
FOREIGN = {
    **{
        f"proj/{name}": "mine"
        for name in ("config.yaml", "objects.csv", "report.html", "data.yaml")
    },
    **{f"proj/{name}.png": None for name in ("preview", "comparison", "images/train-0001")},
    "proj/best.safetensors": "mine",
    "proj/data/train/annotations.json": coco(),
    "proj/Annotations/val-0001.xml": voc(),
    # Each export is then refused at once, where a real one would take seconds.
    **{f"{place}/model.onnx": "mine" for place in PLACES if "new" not in place and place != "link"},
}


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(st.sampled_from(COMMANDS), st.sampled_from(PLACES), st.booleans()),
        min_size=4,
        max_size=6,
    )
)
def test_no_mix_of_commands_changes_an_input_or_a_foreign_file(commands):
    def datasets():
        found = [Read(Path(name)) for name in ("ds", "y")]
        return [
            (d.problems, {k: s.images.paths.texts() for k, s in d.splits.items()}) for d in found
        ]

    with tempfile.TemporaryDirectory() as root, chdir(root):
        shutil.copytree(V1 / "run/data", "ds")
        for file in Path("ds").glob("*/annotations.json"):
            file.write_text(json.dumps(json.loads(file.read_text()), indent=1))
        shutil.copytree(V1 / "run", "run")
        lay_out(Path("y"), YOLO_SET)
        lay_out(Path(), FOREIGN)
        write_darknet(SMALL)
        Path("link").symlink_to("ds/val")
        before, read_before = contents(), datasets()
        for command, place, force in commands:
            is_real_export = command.startswith("export") and "new" in place
            # This one replaces the run, as it is told to.
            replaces_run = (command, place, force) == (COMMANDS[0], "run", True)
            if not is_real_export and not replaces_run:
                words = [*command.format(place).split(), *(["--force"] if force else [])]
                assert run(words) in (0, 2)
        assert contents().items() >= before.items()
        assert datasets() == read_before
