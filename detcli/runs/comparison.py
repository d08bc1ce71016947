"""Runs side by side."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detcli.config.loader import load_config
from detcli.errors import UsageError
from detcli.runs.folder import RunFolder, headline

Rows = list[list[object]]


def open_runs(folders: Sequence[Path]) -> list[RunFolder]:
    runs = [RunFolder(folder) for folder in folders]
    for run in runs:
        if not run.config.is_file():
            raise UsageError(
                f"{run.path} has no {run.config.name}. Name folders of `detcli train`."
            )
    return runs


def figure_rows(runs: Sequence[RunFolder]) -> Rows:
    """Each run's length, and the figures of its best validation."""
    columns = []
    for run in runs:
        metrics = run.read_metrics()
        last = metrics[-1] if metrics else {"step": 0, "seconds": 0}
        best: dict[str, Any] = max(
            (row for row in metrics if "bbox" in row),
            key=headline,
            default={},
        )
        scores = {
            f"{kind} {name}": best[kind][name]
            for kind in ("bbox", "segm")
            if kind in best
            for name in ("AP", "AP50", "AP75")
        }
        columns.append(
            {
                "steps": last["step"],
                "minutes": f"{last['seconds'] / 60:.1f}",
                "best step": best.get("step"),
                **scores,
            }
        )
    return _rows(columns)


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
