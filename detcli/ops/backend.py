"""Finds the compiled kernels for a device, and registers ops with PyTorch."""

import importlib
import importlib.util
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from types import ModuleType
from typing import Any, NoReturn

import torch
from torch import Tensor

log = logging.getLogger(__name__)

_library = torch.library.Library("detcli", "DEF")
_references_only = ContextVar("references_only", default=False)


class Kernels:
    """A compiled module, whose functions take tensors."""

    def __init__(self, module: ModuleType) -> None:
        self.module, self.name = module, module.__name__.rpartition(".")[2]
        self.is_cuda = self.name.startswith("_cuda")

    def __deepcopy__(self, _: object) -> "Kernels":
        return self  # A copy of a model uses the same compiled module.

    def __getattr__(self, kernel: str) -> Callable[..., Any]:
        function = getattr(self.module, kernel)

        def call(*arguments: Any) -> Any:
            return function(*map(_to_dlpack, arguments))

        setattr(self, kernel, call)  # The next call finds it without coming here.
        return call


def _to_dlpack(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return torch.to_dlpack(argument)  # type: ignore[attr-defined]
    return list(map(_to_dlpack, argument)) if isinstance(argument, list) else argument


@cache
def built(name: str) -> Kernels | None:
    """Load a compiled module, if it was built. One that does not load is an error."""
    path = f"detcli.ops.{name}"
    return Kernels(importlib.import_module(path)) if importlib.util.find_spec(path) else None


def cpu_builds() -> list[str]:
    """The modules that this CPU can run, the fastest first."""
    wider = {"AVX512": ["_cpu_avx512", "_cpu_avx2"], "AVX2": ["_cpu_avx2"]}
    return [*wider.get(torch.backends.cpu.get_cpu_capability(), []), "_cpu"]


@cache
def fastest_for(device_type: str) -> Kernels | None:
    if device_type == "cpu":
        return next(filter(None, map(built, cpu_builds())), None)
    return built("_cuda") if device_type == "cuda" else None


@cache
def is_reference_forced() -> bool:
    """Whether `DETCLI_OPS=reference` is set. It is read once."""
    return os.environ.get("DETCLI_OPS") == "reference"


def kernels_for(device_type: str) -> Kernels | None:
    """The kernels to use on a type of device, or None where the reference ops run."""
    return None if _wants_references() else fastest_for(device_type)


def kernels_on(device: torch.device) -> Kernels | None:
    """As `kernels_for`, but None too for a GPU that the build has no code for."""
    kernels = kernels_for(device.type)
    return None if kernels and device.type == "cuda" and cuda_problem(device.index) else kernels


@cache
def cuda_problem(index: int) -> str:
    """CUDA's own words for why the built kernels cannot run on that GPU. Empty if they can."""
    kernels = fastest_for("cuda")
    assert kernels
    with torch.cuda.device(index):
        return kernels.device_problem(index)


@contextmanager
def references_only() -> Iterator[None]:
    """As `DETCLI_OPS=reference`, for this thread and for a while."""
    token = _references_only.set(True)
    try:
        # A GPU's backward pass would otherwise run in a thread of its own, which does not see this.
        with torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        _references_only.reset(token)


def _wants_references() -> bool:
    return is_reference_forced() or _references_only.get()


@cache
def _warn_once(device: str) -> None:
    log.warning(
        "detcli has no compiled ops for %s, so slower ones run. See `detcli doctor`.", device
    )


def register_op(
    schema: str,
    compiled: Callable[..., Any],
    reference: Callable[..., Any],
    fake: Callable[..., Any],
    *,
    check: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., None] | None = None,
) -> Any:
    """Register an op. `compiled` takes the device's `Kernels`, then the op's own arguments.

    `check` sees the real values first. `setup_context` saves what `backward` needs. Autocast has no
    rule to follow: features keep the type they have, and geometry is float32 or better.
    """

    def run(*arguments: Any) -> Any:
        if check:
            check(*arguments)
        first = arguments[0]
        device = (first[0] if isinstance(first, list) else first).device
        kernels = kernels_on(device)
        if kernels is None:
            if not _wants_references():
                _warn_once(str(device))
            return reference(*arguments)
        if device.type != "cuda":
            return compiled(kernels, *arguments)
        with torch.cuda.device(device):
            kernels.use_stream(device.index, torch.cuda.current_stream(device).cuda_stream)
            return compiled(kernels, *arguments)

    name = _library.define(schema)
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"detcli::{name}", fake, lib=_library)
    if backward:
        torch.library.register_autograd(
            f"detcli::{name}", backward, setup_context=setup_context, lib=_library
        )
    return getattr(torch.ops.detcli, name).default


def no_second_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError("detcli's ops have a first derivative only")
