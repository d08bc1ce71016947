"""Runs an exported detection stage with ONNX Runtime."""

import logging
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detcli.config.predict import PredictConfig
from detcli.errors import UsageError
from detcli.inference.torch_network import Network
from detcli.models.card import ModelCard
from detcli.models.weights import refuse_impostor
from detcli.parsing import FileError
from detcli.structures.instances import Instances, Objects
from detcli.transforms.geometry import Placement

log = logging.getLogger(__name__)

INPUTS = ["image", "extent", "score_threshold"]
# An input with a default, which is all classes. Programs that do not know it leave it out.
WANTED = "wanted_classes"
OUTPUTS = ["boxes", "scores", "labels", "masks", "mask_scores"]
# These settings are part of the graph.
FIXED_SETTINGS = (
    "model",
    *(f"predict.{key}" for key in ("nms_iou", "class_agnostic", "pre_nms_top_k", "max_detections")),
)
MISSING_EXTRA = "ONNX needs an extra. In detcli's clone, run: pip install '.[onnx]'"


def open_onnx(file: Path, device: str) -> tuple[Network, ModelCard]:
    """A function that runs the file's graph, and the card that the file's metadata holds."""
    try:
        import onnxruntime
    except ImportError as error:
        raise UsageError(MISSING_EXTRA) from error
    providers: list[object] = ["CPUExecutionProvider"]
    if (
        device.startswith(("auto", "cuda"))
        and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    ):
        providers.insert(
            0, ("CUDAExecutionProvider", {"device_id": device.partition(":")[2] or "0"})
        )
    elif device not in ("auto", "cpu"):
        raise UsageError(
            f"ONNX Runtime has no {device} here. Use --device cpu, or onnxruntime-gpu."
        )
    refuse_impostor(file)
    try:
        session = onnxruntime.InferenceSession(file, providers=providers)
    except Exception as error:  # Its errors have no base class of their own.
        raise FileError(file, f"cannot be loaded ({error}). Export or copy it again.") from error
    card = ModelCard.from_metadata(session.get_modelmeta().custom_metadata_map, file)
    takes_classes = WANTED in [value.name for value in session.get_overridable_initializers()]
    names = [output.name for output in session.get_outputs()]

    def run(canvas: NDArray[np.float32], placement: Placement, options: PredictConfig) -> Objects:
        image = np.ascontiguousarray(canvas.transpose(2, 0, 1)[None])
        values = (
            image,
            np.array(placement.extent, np.int64),
            np.array(options.threshold, np.float32),
        )
        inputs = dict(zip(INPUTS, values, strict=True))
        if options.classes and takes_classes:
            inputs[WANTED] = np.array(options.wanted(card.classes))
        elif options.classes:
            _warn_of_late_filter(file)
        outputs = session.run(names, inputs)
        return Instances(**dict(zip(names, outputs, strict=True)))

    return run, card


@cache
def _warn_of_late_filter(file: Path) -> None:
    log.warning(
        "%s applies its cap on detections before --class, so other classes can crowd out the "
        "wanted ones. Export the model again to mend that.",
        file,
    )
