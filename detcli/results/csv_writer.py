"""CSV files that a spreadsheet opens safely."""

import csv
from collections.abc import Sequence

from detcli.io.text import escape_formula
from detcli.outputs.folder import OutputFolder

# Excel takes a file for UTF-8 only if it has a byte-order mark.
CSV_ENCODING = "utf-8-sig"


class CsvWriter:
    """A CSV file that grows. Programs may read columns by position, so new ones go last."""

    def __init__(self, folder: OutputFolder, name: str, columns: Sequence[str]) -> None:
        self._file = folder.open_text(name, CSV_ENCODING)
        self._writer = csv.writer(self._file)
        self._writer.writerow(columns)

    def add(self, *cells: object) -> None:
        self._writer.writerow(escape_formula(c) if isinstance(c, str) else c for c in cells)

    def close(self) -> None:
        self._file.close()


def flag(value: bool | None) -> str | None:
    """The cell for a yes or no: `true`, `false`, or empty if it is not known."""
    return None if value is None else str(value).lower()
