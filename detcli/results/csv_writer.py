"""CSV files that a spreadsheet opens safely."""

import csv
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice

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


class WideningCsvWriter:
    """A CSV file whose later columns depend on the images, such as one for each channel.

    A column is added when a row first has it. If that is after the first row, closing the file
    writes it again with the full heading.
    """

    def __init__(self, folder: OutputFolder, name: str, columns: Sequence[str]) -> None:
        self._folder, self._name, self._fixed = folder, name, list(columns)
        self._more: list[str] = []
        self._table: CsvWriter | None = None
        self._is_heading_stale = False

    def expect(self, columns: Iterable[str]) -> None:
        new = [name for name in columns if name not in self._more]
        self._more += new
        self._is_heading_stale |= bool(new and self._table)

    def add(self, cells: Sequence[object], more: Mapping[str, object]) -> None:
        """`more` has the cells of any columns that were expected."""
        self._opened().add(*cells, *map(more.get, self._more))

    def close(self) -> None:
        self._opened().close()
        if not self._is_heading_stale:
            return
        columns = self._fixed + self._more
        with (
            self._folder.replacing_text(self._name, CSV_ENCODING) as new,
            (self._folder.path / self._name).open(encoding=CSV_ENCODING, newline="") as old,
        ):
            rows = chain([columns], islice(csv.reader(old), 1, None))
            csv.writer(new).writerows(row + [""] * (len(columns) - len(row)) for row in rows)

    def _opened(self) -> CsvWriter:
        self._table = self._table or CsvWriter(self._folder, self._name, self._fixed + self._more)
        return self._table


def six_digits(value: float) -> float | None:
    """The cell for a measurement, which is empty for NaN."""
    return None if math.isnan(value) else float(f"{value:.6g}")


def flag(value: bool | None) -> str | None:
    """The cell for a yes or no: `true`, `false`, or empty if it is not known."""
    return None if value is None else str(value).lower()
