"""Runs an exported detection stage with ONNX Runtime."""

import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detcli.config.predict import PredictConfig
from detcli.errors import UsageError
from detcli.models.card import ModelCard
from detcli.models.weights import refuse_impostor
from detcli.parsing import FileError
from detcli.structures.instances import Instances, Objects
from detcli.transforms.preprocess import NetworkInput, float_canvas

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


class OnnxBackend:
    """A `Backend` for an exported file, whose graph takes one image at a time."""

    feeding_threads, queue_depth = 2, 0

    def __init__(self, file: Path, device: str) -> None:
        self._file, self._session = file, _open_session(file, device)
        self.card = ModelCard.from_metadata(self._session.get_modelmeta().custom_metadata_map, file)
        optional_inputs = self._session.get_overridable_initializers()
        self._takes_classes = WANTED in [value.name for value in optional_inputs]

    def batch_size(self, canvas: tuple[int, int], options: PredictConfig) -> int:
        return 1

    def detect(self, batch: Sequence[NetworkInput], options: PredictConfig) -> list[Objects]:
        return [self._detect_one(image, options) for image in batch]

    def _detect_one(self, image: NetworkInput, options: PredictConfig) -> Objects:
        canvas = float_canvas(image, self.card.model.input_spec.pad_colour)
        inputs: dict[str, NDArray[Any]] = {
            "image": np.ascontiguousarray(canvas.transpose(2, 0, 1)[None]),
            "extent": np.array(image.placement.extent, np.int64),
            "score_threshold": np.array(options.threshold, np.float32),
        }
        if options.classes and self._takes_classes:
            inputs[WANTED] = np.array(options.wanted(self.card.classes))
        elif options.classes:
            _warn_of_late_filter(self._file)
        names = [output.name for output in self._session.get_outputs()]
        return Instances(**dict(zip(names, self._session.run(names, inputs), strict=True)))


def _open_session(file: Path, device: str) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise UsageError(MISSING_EXTRA) from error
    providers: list[object] = ["CPUExecutionProvider"]
    has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    if device.startswith(("auto", "cuda")) and has_cuda:
        providers.insert(
            0, ("CUDAExecutionProvider", {"device_id": device.partition(":")[2] or "0"})
        )
    elif device not in ("auto", "cpu"):
        raise UsageError(
            f"ONNX Runtime has no {device} here. Use --device cpu, or onnxruntime-gpu."
        )
    refuse_impostor(file)
    try:
        return onnxruntime.InferenceSession(file, providers=providers)
    except Exception as error:  # Its errors have no base class of their own.
        raise FileError(file, f"cannot be loaded ({error}). Export or copy it again.") from error


@cache
def _warn_of_late_filter(file: Path) -> None:
    log.warning(
        "%s applies its cap on detections before --class, so other classes can crowd out the "
        "wanted ones. Export the model again to mend that.",
        file,
    )
