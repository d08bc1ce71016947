"""How often a step makes the host wait for a GPU. The ops that would are the same on a CPU."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from detcli.config.predict import PredictConfig
from detcli.inference.load_pipeline import load_pipeline
from detcli.models.layers.optimize import optimize
from detcli.transforms.preprocess import preprocess
from tests.models.inputs import noise
from tests.models.test_maskrcnn import targets_with_masks
from tests.models.test_optimize import seeded

INDEXING = ("aten.index.Tensor", "aten.index_put", "aten._index_put_impl")
# `nms` gives as many indices as it keeps, and ROI align checks its image indices on the host.
OUR_OPS = ("detcli.nms.default", "detcli.sample_regions.default")


class DispatchedWaits(TorchDispatchMode):
    """Notes each op whose result, or the shape of whose result, the host has to read."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        reads = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(op.tags)
        if str(op).startswith(INDEXING):
            reads = any(index is not None and index.dtype == torch.bool for index in args[1])
        if reads or str(op) in OUR_OPS:
            self.waits.append(str(op))
        return op(*args, **(kwargs or {}))


class CopiesToTheHost(TorchFunctionMode):
    """On a CPU these never reach the dispatcher."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("tolist", "cpu", "numpy"):
            self.waits.append(function.__name__)
        return function(*args, **(kwargs or {}))


def waits_of(work):
    with DispatchedWaits(waits := []), CopiesToTheHost(waits):
        work()
    return waits


@pytest.mark.parametrize(("preset", "count"), [("yolov2-resnet18", 2), ("smoke-maskrcnn", 4)])
@pytest.mark.parametrize("batch_size", [1, 2, 6])
def test_a_training_step_waits_as_often_for_any_batch(preset, count, batch_size):
    model, images = optimize(seeded(preset)), noise(batch_size, 96, 128)
    targets = targets_with_masks(*range(1, batch_size + 1))
    waits = waits_of(lambda: sum(model(images, targets).values()).backward())
    assert len(waits) == count, waits


@pytest.mark.parametrize(("preset", "count"), [("yolov2-resnet18", 4), ("smoke-maskrcnn", 7)])
@pytest.mark.parametrize("batch_size", [2, 6])
def test_detection_waits_as_often_for_any_batch(preset, count, batch_size):
    model, images = seeded(preset).eval(), noise(batch_size, 96, 128)
    waits = waits_of(lambda: model.detect(images, PredictConfig(score=0)))
    assert len(waits) == count, waits


@pytest.mark.parametrize("run", ["yolo_run", "mask_run"])
def test_fetching_the_results_waits_as_often_for_any_batch(request, run):
    pipeline = load_pipeline(request.getfixturevalue(run) / "best.safetensors", "cpu", {})
    image = preprocess(np.zeros((64, 64, 3), np.uint8), pipeline.card.model.input_spec)
    detect = partial(pipeline.backend.detect, options=PredictConfig(score=0))
    assert waits_of(lambda: detect([image] * 2)) == waits_of(lambda: detect([image] * 5)) != []
