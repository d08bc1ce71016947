from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.importers.test_torchvision_rcnn import Payload

GOOD = Path(__file__).parents[1] / "promises/v1/yolov2.safetensors"


def from_the_future():
    metadata = safe_open(GOOD, "pt").metadata() | {"format_version": "999"}
    save_file(load_file(GOOD), "m", metadata)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: Path("m").write_bytes(GOOD.read_bytes()[:-99]), "truncated"),
        (lambda: Path("m").write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        (lambda: torch.save(Payload(), "m"), "pickle"),
        (lambda: save_file(load_file(GOOD), "m"), "not a detcli model"),
        (from_the_future, "Upgrade"),
    ],
)
def test_wrong_model_files_are_told_apart(cli, write, message):
    write()
    assert message in cli("eval", "--model", "m", code=2).err
    assert not Path("the-code-ran").exists()
