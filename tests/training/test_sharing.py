"""What the processes of a run do once between them, and hold once."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from detcli.io import atomic
from detcli.transforms import image_cache
from detcli.transforms.image_cache import ImageCache

COUNTING = """
import os, sys
from pathlib import Path
from detcli.cli.main import main

def note(event, arguments):
    if event == "open" and str(arguments[0]).endswith("train-0001.png"):
        with open(Path(__file__).with_name("reads"), "a") as reads:
            reads.write(os.environ["RANK"])

sys.addaudithook(note)
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="starts torchrun")
def test_two_processes_check_an_image_once_and_decode_it_once(few_shapes, tmp_path):
    (program := tmp_path / "counting.py").write_text(COUNTING)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    train = ["train", "--config", "smoke-yolov2", "--data", few_shapes, "--out", tmp_path / "run"]
    subprocess.run([*torchrun, program, *train, "--set", "train.steps=4"], check=True)
    assert (tmp_path / "reads").read_text() == "000"  # The last is to describe the photos.


@pytest.mark.parametrize("has_memfd", [True, False])
def test_a_cache_goes_to_another_process_as_its_address(monkeypatch, has_memfd):
    if not has_memfd:
        monkeypatch.delattr(image_cache.os, "memfd_create", raising=False)
    cache = ImageCache.shared(np.array([[300, 400, 3], [20, 10, 3]]))
    pickled = pickle.dumps(cache)
    assert len(pickled) < 500
    paint = "import pickle, sys; pickle.load(sys.stdin.buffer)[1][:] = 7"
    subprocess.run([sys.executable, "-c", paint], input=pickled, check=True)
    assert (cache[0].max(), cache[1].min(), cache[1].shape) == (0, 7, (20, 10, 3))


@pytest.mark.parametrize("refusals", [3, 10**9])
def test_a_file_that_a_reader_holds_on_windows_is_waited_for(tmp_path, monkeypatch, refusals):
    (file := tmp_path / "last.safetensors").write_text("old")
    replace, attempts = Path.replace, iter(range(10**9))

    def replace_as_windows(self, target):
        if next(attempts) < refusals:
            error = PermissionError(13, "Access is denied")
            error.winerror = 5
            raise error
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", replace_as_windows)
    if refusals == 3:
        atomic.write_atomically(file, "new")
    else:
        monkeypatch.setattr(atomic, "SECONDS_FOR_READERS", 0.1)
        with pytest.raises(atomic.WriteError, match="another program has it open"):
            atomic.write_atomically(file, "new")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["new" if refusals == 3 else "old"]
