"""GPUs that do not work, played by patches on PyTorch."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from detcli.models import collect_env, devices
from detcli.models.devices import choose_device
from detcli.ops import backend
from detcli.training import distributed


@pytest.fixture
def gpus(monkeypatch):
    """Two GPUs. `launch` is what running a kernel on one raises."""

    def pretend(available=True, built=True, launch=None, count=2):
        def ones(*_, device):
            if launch:
                raise RuntimeError(launch)
            return torch.zeros(1)

        for name, value in {
            "device_count": count * built,
            "is_available": available and built,
            "get_device_name": "Tesla P100",
            "get_device_capability": (6, 0),
            "get_arch_list": ["sm_75", "sm_80"],
        }.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
        monkeypatch.setattr(devices, "torch", SimpleNamespace(**vars(torch) | {"ones": ones}))
        monkeypatch.setattr(devices.shutil, "which", lambda program: program)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return pretend


@pytest.mark.parametrize(
    ("machine", "advice"),
    [
        ({"available": False}, "Update the NVIDIA driver"),
        ({"available": False, "count": 0}, "Check `nvidia-smi`"),
        ({"built": False}, "CPU-only build"),
        ({"launch": "CUDA error: no kernel image is available"}, "no kernels for the Tesla P100"),
        ({"launch": "CUDA error: out of memory"}, "cannot be used (CUDA error: out of memory)"),
    ],
)
def test_a_gpu_that_cannot_work_is_explained_everywhere(cli, gpus, yolo_run, machine, advice):
    gpus(**machine)
    report = cli("doctor", "--json").json
    assert (list(report["devices"]), advice in report["advice"][0]) == (["cpu"], True)
    assert advice in cli("eval", "--model", yolo_run, "--device", "cuda", code=2).err
    assert advice in cli("eval", "--model", yolo_run).err


def test_windows_is_told_that_pypi_has_no_cuda_build(gpus, monkeypatch):
    gpus(built=False)
    monkeypatch.setattr(devices, "sys", SimpleNamespace(platform="win32"))
    assert "on Windows, PyPI has no other" in devices.gpu_problem(0)


def test_the_named_gpu_is_the_current_one_for_the_run(gpus, monkeypatch):
    gpus()
    current = [0]

    def exchange(index):
        current.append(index)
        return current[-2]

    monkeypatch.setattr(torch.cuda, "_exchange_device", exchange)
    monkeypatch.setattr(torch.cuda, "_maybe_exchange_device", exchange)
    assert choose_device("auto") == torch.device("cuda:0")
    with distributed.process_group("cuda:1") as world:
        assert (world.device.index, current[-1]) == (1, 1)
    assert current[-1] == 0


def test_several_processes_cannot_share_one_named_gpu(cli):
    words = ("train", "--config", "smoke-yolov2", "--devices", 2, "--device", "cuda:2")
    assert "CUDA_VISIBLE_DEVICES" in cli(*words, code=2).err


@pytest.mark.parametrize(("has_nccl", "name"), [(True, "cpu:gloo,cuda:nccl"), (False, "gloo")])
def test_gloo_serves_where_there_is_no_nccl(monkeypatch, has_nccl, name):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    assert distributed.backend_for(torch.device("cuda:0")) == name


def test_a_gpu_that_no_built_kernel_fits_gets_the_references(cli, gpus, monkeypatch):
    gpus()
    fastest_for, kernels = backend.fastest_for, object()
    monkeypatch.setattr(
        backend, "fastest_for", lambda kind: kernels if kind == "cuda" else fastest_for(kind)
    )
    monkeypatch.setattr(backend, "cuda_problem", lambda index: "no kernel image" * index)
    assert [backend.kernels_on(torch.device("cuda", i)) for i in range(2)] == [kernels, None]
    for module in (backend, collect_env):
        monkeypatch.setattr(module, "cuda_problem", lambda index: "no kernel image")
    assert "cannot run on the Tesla P100 (no kernel image)" in cli("doctor").out


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")
@pytest.mark.parametrize(
    ("present", "known", "outcome"),
    [
        ("8.6", "75 80 86 90", "86-real;75-virtual"),
        ("9.0 8.0 8.0", "100 75 80 90", "80-real;90-real;75-virtual"),
        ("12.0", "50 60 70 80 90", "70-virtual"),  # The GPU is newer than nvcc.
        ("", "75 80 86", "75-real;80-real;86-real;75-virtual"),
        ("6.1", "75 80", "the GPU is sm_61"),
        ("6.1", "50 61 70 80", "need sm_70 or later"),
        ("8.6", "35 70 86", "nvcc is too old"),
    ],
)
def test_the_build_targets_the_gpus_here_and_adds_ptx(tmp_path, present, known, outcome):
    listed = " ".join(f"compute_{number}" for number in known.split())
    listed += " 'release 11.5'" if "too old" in outcome else " 'release 12.8'"
    for program, lines in {"nvidia-smi": present, "nvcc": listed}.items():
        (tmp_path / program).write_text(f"#!/bin/sh\nprintf '%s\\n' {lines}\n")
        (tmp_path / program).chmod(0o755)
    (tmp_path / "ask.cmake").write_text(
        "cmake_minimum_required(VERSION 3.24)\n"
        f'include("{Path(__file__).parents[2]}/cmake/CudaArchitectures.cmake")\n'
        'choose_cuda_architectures(chosen problem)\nmessage("${chosen}|${problem}")'
    )
    cmake = [
        Path(sys.executable).with_name("cmake"),
        "-DCMAKE_CUDA_COMPILER=nvcc",
        "-P",
        "ask.cmake",
    ]
    said = subprocess.run(
        cmake, cwd=tmp_path, env={"PATH": str(tmp_path)}, capture_output=True, text=True
    )
    chosen, problem = said.stderr.strip().split("|")
    assert (chosen, problem) == (outcome, "") if "virtual" in outcome else outcome in problem
