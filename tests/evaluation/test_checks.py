"""Warnings of what would make the metrics mislead."""

import shutil


def test_eval_warns_of_the_images_that_a_model_or_its_parent_learnt_from(
    cli, yolo_run, shapes, few_shapes
):
    cli("train", "--init", yolo_run, "--data", few_shapes, "--out", "run", "--set", "train.steps=1")
    words = ("eval", "--model", shutil.copy("run/best.safetensors", "alone"), "--data", shapes)
    assert "was trained on 96 of these 96 images" in cli(*words, "--split", "train").err
    assert "was trained on" not in cli(*words).err
