"""Real `detcli train` processes, for the tests that kill or multiply them."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import torch
from safetensors import safe_open
from safetensors.torch import load_file

PRESETS = ["smoke-yolov2", "smoke-maskrcnn"]


def as_options(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


@contextmanager
def training(*arguments):
    """Yields the process, which leads a group of its own and does not outlive the block."""
    command = [sys.executable, "-m", "detcli", "train", *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=environment, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            # Not SIGTERM: a trainer that hangs must fail its test, and not hang the suite.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()


def finish(process, code=0):
    messages = process.communicate(timeout=240)[1]
    assert process.returncode == code, messages
    return messages


def wait_for_step(process, run, step):
    """Until `metrics.jsonl` shows it."""
    deadline, file = time.monotonic() + 180, run / "metrics.jsonl"
    while not (file.exists() and f'"step": {step},' in file.read_text()):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def saved_step(file):
    with safe_open(file, "pt") as model:
        return int(model.metadata()["step"])


def metrics(run):
    """Without the clock's readings."""
    return [
        json.loads(line) | {"seconds": 0}
        for line in (run / "metrics.jsonl").read_text().splitlines()
    ]


def assert_same_weights(first, second, name="last.safetensors", tolerance=0):
    torch.testing.assert_close(
        load_file(first / name), load_file(second / name), atol=tolerance, rtol=0
    )
