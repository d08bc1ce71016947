"""The `predict` section: which detections are kept. A model file stores it."""

from pydantic import PositiveInt

from detcli.config.section import Auto, Fraction, Section

EVALUATION_SCORE = 0.001
DEFAULT_MAX_DETECTIONS = 100


class PredictConfig(Section):
    score: Fraction = 0.3
    nms_iou: Fraction = 0.5
    class_agnostic: bool = False
    pre_nms_top_k: PositiveInt | None = None
    max_detections: PositiveInt | Auto = "auto"

    @property
    def detection_cap(self) -> int:
        return DEFAULT_MAX_DETECTIONS if self.max_detections == "auto" else self.max_detections
