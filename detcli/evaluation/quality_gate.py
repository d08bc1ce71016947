"""`eval --min` and `--max`: fail when a metric is past its limit."""

import math
from typing import Literal, NamedTuple

from detcli.config.section import flattened
from detcli.errors import DetcliError, UsageError, suggestion
from detcli.evaluation.coco_metrics import Metrics

Flag = Literal["--min", "--max"]


class Limit(NamedTuple):
    """The least or the greatest value that the metric of a dotted key may have."""

    flag: Flag
    key: str
    value: float


def parse_limit(flag: Flag, text: str) -> Limit:
    """Parse text such as "bbox.AP50=0.7"."""
    key, _, number = text.rpartition("=")
    try:
        value = float(number)
    except ValueError:
        value = -1
    if flag == "--min" and not (key and 0 <= value <= 1):
        raise UsageError(f"--min {text}: give a figure and a fraction, as in bbox.AP50=0.7.")
    if not (key and 0 <= value < math.inf):
        raise UsageError(
            f"--max {text}: give a figure and a number, as in threshold.count_error=2."
        )
    return Limit(flag, key, value)


def check_limits(metrics: Metrics, limits: list[Limit]) -> None:
    """Raise one error that names every metric that is undefined or past its limit."""
    flat = flattened({key: value for key, value in metrics.items() if key != "intervals"})
    missed = []
    for flag, key, value in limits:
        if key not in flat:
            raise UsageError(f"{flag}: there is no figure {key!r}; {suggestion(key, flat)}")
        if flat[key] is None:
            missed.append(f"{key} is undefined, as there are no such objects")
        elif flag == "--min" and flat[key] < value:
            missed.append(f"{key} is {flat[key]:.4f}, below the minimum of {value}")
        elif flag == "--max" and flat[key] > value:
            missed.append(f"{key} is {flat[key]:.4f}, above the maximum of {value}")
    if missed:
        raise DetcliError("; ".join(missed) + ".")
