"""`eval --min`: fail when a metric is below its minimum."""

from detcli.config.section import flattened
from detcli.errors import DetcliError, UsageError, suggestion
from detcli.evaluation.coco_metrics import Metrics


def parse_minimum(minimum: str) -> tuple[str, float]:
    """Parse "bbox.AP50=0.7" into a metric's dotted key and its least value."""
    key, _, text = minimum.rpartition("=")
    try:
        value = float(text)
    except ValueError:
        value = -1
    if not key or not 0 <= value <= 1:
        raise UsageError(f"--min {minimum}: give a figure and a fraction, as in bbox.AP50=0.7.")
    return key, value


def check_minimums(metrics: Metrics, minimums: list[tuple[str, float]]) -> None:
    """Raise one error that names every metric that is undefined or below its minimum."""
    flat = flattened({key: value for key, value in metrics.items() if key != "intervals"})
    missed = []
    for key, least in minimums:
        if key not in flat:
            raise UsageError(f"--min: there is no figure {key!r}; {suggestion(key, flat)}")
        if flat[key] is None:
            missed.append(f"{key} is undefined, as the data has no such objects")
        elif flat[key] < least:
            missed.append(f"{key} is {flat[key]:.4f}, below the minimum of {least}")
    if missed:
        raise DetcliError("; ".join(missed) + ".")
