"""A run's record of its data on the disk: `split.csv`, and the datasets in `run.json`."""

import csv
import io
from collections.abc import Sequence

from pydantic import TypeAdapter, ValidationError

from detcli.datasets.reader import Reading
from detcli.datasets.splits.record import DataRecord, SplitRow
from detcli.errors import FileError
from detcli.io.atomic import write_atomically
from detcli.io.text import escape_formula, read_text
from detcli.migrations import hold_out_draw, unchanged_formats
from detcli.runs.folder import RunFolder


def read_data_record(run: RunFolder) -> DataRecord:
    stored = run.read_record()
    try:
        readings = TypeAdapter(list[Reading]).validate_python(stored.get("datasets", []))
        val_reading = TypeAdapter[Reading | None](Reading | None).validate_python(
            stored.get("val_dataset")
        )
    except ValidationError as error:
        raise FileError(run.record, "has a damaged list of datasets. Restore it.") from error
    try:
        rows = stored["split"] if "split" in stored else _read_split(run)
        if rows is None:
            return DataRecord(readings, val_reading, is_split_lost=True)
        split = TypeAdapter(list[SplitRow]).validate_python(rows)
        return DataRecord(
            readings,
            val_reading,
            split,
            draw=hold_out_draw(stored),
            unchanged_formats=unchanged_formats(stored),
        )
    except (ValidationError, csv.Error) as error:
        cause = f"is damaged: it needs the columns {','.join(SplitRow._fields)}. Restore it."
        raise FileError(run.split, cause) from error


def write_split(run: RunFolder, rows: Sequence[SplitRow]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(SplitRow._fields)
    writer.writerows(row._replace(image=escape_formula(row.image)) for row in rows)
    write_atomically(run.split, text.getvalue().encode(errors="backslashreplace"))


def _read_split(run: RunFolder) -> list[dict[str, str]] | None:
    if not run.split.is_file():
        return None
    return list(csv.DictReader(io.StringIO(read_text(run.split))))
