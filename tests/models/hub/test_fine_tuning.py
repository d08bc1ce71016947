"""Fine-tuning `hf:` models with our trainer."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

import detcli
from detcli.config.loader import load_config
from detcli.inference.locate_model import locate_model
from detcli.models.checkpoint.model_file import read_model
from detcli.models.hub.detector import HubDetector
from detcli.training.checkpoint.initial_weights import seeded_model, transfer
from tests.training.processes import as_options, assert_same_weights, finish, training

BRIEF = {"train.steps": 4, "train.validations": 1, "model.input.size": 64}


@pytest.mark.parametrize(("kind", "steps"), [("d_fine", 160), ("rt_detr_v2", 300)])
def test_a_small_random_network_learns_shapes(cli, checkpoint, few_shapes, kind, steps):
    settings = BRIEF | {
        "train.steps": steps,
        "train.batch_size": 4,
        "train.freeze": [],
        "train.learning_rate": 0.004,
        "train.backbone_rate": 1,
        "data.val_split": "train",
    }
    config = ("--config", "smoke-yolov2", "--set", "augment={flip: 0}")
    init = f"hf:{checkpoint(kind, jitter=False)}"
    cli("train", "--init", init, *config, "--data", few_shapes, *as_options(settings))
    cli("eval", "--split", "train", "--min", "bbox.AP50=0.5")


def test_a_run_needs_only_its_own_files_and_resumes_exactly(cli, checkpoint, few_shapes, tmp_path):
    folder = shutil.copytree(checkpoint("d_fine", jitter=False), tmp_path / "source")
    settings = BRIEF | {"train.schedule": "drops", "train.drops": [], "train.warmup": 0}
    start = ("train", "--init", "hf:source", "--data", few_shapes, *as_options(settings))
    assert "Using the preset hub-finetune" in cli(*start, "--out", "whole").err
    cli(*start, "--out", "halves", "--set", "train.steps=2")
    before = load_file(converted := locate_model(f"hf:{folder}"))
    shutil.rmtree(folder), converted.unlink()
    cli("train", "--resume", "halves", "--set", "train.steps=4")
    assert_same_weights(tmp_path / "whole", tmp_path / "halves")
    after = load_file(tmp_path / "whole/last.safetensors")
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert changed and not any("backbone" in name for name in changed)
    cli("eval", "--model", "halves", "--out", "report")
    assert len(detcli.load("halves").predict(few_shapes / "val/val-0001.png", score=0))


@pytest.mark.parametrize("kind", ["detr", "d_fine"])
def test_a_class_of_the_same_name_keeps_its_weights(checkpoint, kind):
    tensors, card = read_model(locate_model(f"hf:{checkpoint(kind)}"))
    model = seeded_model(card.model.for_fine_tuning().replace(input=card.model.input), 2, seed=0)
    transfer(model, ["new", "dog"], tensors, card)
    layers = model.class_rows()
    assert len(layers) >= (1 if kind == "detr" else 4)
    for layer in layers:
        new, old = model.get_parameter(f"{layer}.weight"), tensors[f"{layer}.weight"]
        assert torch.equal(new[1:], old[4:])  # The dog, and "no object" where there is such a row.


def test_two_processes_train_even_when_one_has_no_objects(checkpoint, sparse_shapes, tmp_path):
    start = ("--init", f"hf:{checkpoint('rt_detr_v2', jitter=False)}", *sparse_shapes)
    with training(*start, *as_options(BRIEF), "--devices", 2, "--out", tmp_path / "run") as process:
        assert "Step 4: bbox AP" in finish(process)


def test_a_diverging_run_is_reported_as_such(cli, checkpoint, few_shapes):
    settings = as_options(BRIEF | {"train.learning_rate": 1e30, "train.steps": 20})
    start = ("train", "--init", f"hf:{checkpoint('detr')}", "--data", few_shapes)
    assert "train.learning_rate" in cli(*start, *settings, code=1).err


@pytest.mark.parametrize(
    ("run", "preset"), [("yolo_run", "yolov2"), ("mask_run", "maskrcnn-r18-lite")]
)
def test_init_alone_picks_the_preset_of_our_own_families(cli, request, few_shapes, run, preset):
    start = ("train", "--init", request.getfixturevalue(run), "--data", few_shapes, "--out", "run")
    cli(*start, "--set", "train.steps=1", "--set", "train.batch_size=4")
    given = {key: value for key, value in load_config(preset).augment if value != "auto"}
    assert dict(load_config("run/config.yaml").augment).items() >= given.items()


def test_export_says_so_if_it_cannot_follow_a_model(cli, checkpoint, monkeypatch, tmp_path):
    def branching(self, logits):
        return logits[..., :3] if logits.sum() > 0 else -logits[..., :3]

    monkeypatch.setattr(HubDetector, "_scores", branching)
    words = ("export", "--model", f"hf:{checkpoint('yolos')}", "--out", "model.onnx")
    assert "cannot be exported" in cli(*words, code=1).err
    assert not (tmp_path / "model.onnx").exists()
