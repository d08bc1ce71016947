"""One object, one detection: the last step of prediction, after the thresholds."""

from detcli.config.predict import PredictConfig
from detcli.structures.instances import Objects


def clean_masks(found: Objects, options: PredictConfig) -> Objects:
    """SCAFFOLD: what applies to each pasted mask by itself, also in evaluation."""
    return found


def remove_duplicates(found: Objects, options: PredictConfig) -> Objects:
    """SCAFFOLD: one image's thresholded detections, best first, with `classes` and RLE masks."""
    return found
