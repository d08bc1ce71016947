"""Runs side by side."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from detcli.config.loader import load_config
from detcli.errors import UsageError, listing
from detcli.runs.folder import RunFolder, headline

log = logging.getLogger(__name__)

Rows = list[list[object]]


def open_runs(folders: Sequence[Path]) -> list[RunFolder]:
    runs = [RunFolder(folder) for folder in folders]
    for run in runs:
        if not run.config.is_file():
            raise UsageError(
                f"{run.path} has no {run.config.name}. Name folders of `detcli train`."
            )
    return runs


def warn_if_validated_apart(runs: Sequence[RunFolder]) -> None:
    """Figures from different images, or different labels, cannot be ranked."""
    known = {run.path: images for run in runs if (images := _validation_images(run))}
    first = next(iter(known), None)
    if first and (others := [path for path, images in known.items() if images != known[first]]):
        log.warning(
            "%s and %s were validated on different images or labels, so their figures cannot be "
            "ranked. Pass --data to score all the models on the same images.",
            *(first, listing(others)),
        )
    if unknown := [run.path for run in runs if run.path not in known]:
        log.warning("%s has no state file, so its validation images are unknown.", listing(unknown))


def _validation_images(run: RunFolder) -> dict[str, str]:
    """Their fingerprints, from the run's state file, read without PyTorch."""
    if not run.state.is_file():
        return {}
    try:
        with safe_open(run.state, "numpy") as file:
            images = json.loads(file.get_tensor("state").tobytes())["images"]
    except (SafetensorError, ValueError, KeyError) as error:
        log.warning("%s is damaged (%s).", run.state, error)
        return {}
    return {name: digest for name, digest in images.items() if name.startswith("validation")}


def best_figures(runs: Sequence[RunFolder]) -> list[dict[str, Any]]:
    """Each run's line of metrics for its best validation."""
    validations = ([row for row in run.read_metrics() if "bbox" in row] for run in runs)
    return [max(rows, key=headline, default={}) for rows in validations]


def figure_rows(runs: Sequence[RunFolder], figures: Sequence[dict[str, Any]]) -> Rows:
    """Each run's length, if there are runs, and each model's main figures."""
    lengths = []
    for run, best in zip(runs, best_figures(runs), strict=True):
        last = [{"step": 0, "seconds": 0}, *run.read_metrics()][-1]
        minutes = f"{last['seconds'] / 60:.1f}"
        lengths.append({"steps": last["step"], "minutes": minutes, "best step": best.get("step")})
    scores = [
        {
            f"{kind} {name}": own[kind][name]
            for kind in ("bbox", "segm")
            if kind in own
            for name in ("AP", "AP50", "AP75")
        }
        for own in figures
    ]
    return [*_rows(lengths), *_rows(scores)]


def differing_settings(runs: Sequence[RunFolder]) -> Rows:
    """A setting that only one kind of model has is shown if its runs differ among themselves."""
    columns = [load_config(run.config).flattened() for run in runs]
    return [
        [key, *map(_short, values)]
        for key, *values in _rows(columns)
        if len({repr(column[str(key)]) for column in columns if key in column}) > 1
    ]


def _rows(columns: list[dict[str, Any]]) -> Rows:
    keys = dict.fromkeys(key for column in columns for key in column)
    return [[key, *(column.get(key) for column in columns)] for key in keys]


def _short(value: object) -> str | None:
    text = str(value)
    return None if value is None else text if len(text) <= 36 else f"{text[:12]}...{text[-21:]}"
