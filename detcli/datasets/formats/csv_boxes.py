"""CSV with a row for each box, in TensorFlow's columns or Open Images'."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems, parsing
from detcli.datasets.discovery.folder import DatasetFolder, DiscoveredDataset
from detcli.datasets.formats.fields import parse_flag, parse_size
from detcli.datasets.formats.multi_image import HEAD_BYTES, read_multi_image_files
from detcli.datasets.records import UNNAMED_CLASS, ImageRecord, ObjectRecord, Splits
from detcli.errors import FileError
from detcli.io.text import read_text

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# Each column's headings, in lower case with only their letters, the most specific first.
_COLUMNS = {
    "image": ("filename", "imageid", "imagename", "imagepath", "image", "file", "path", "frame"),
    "class": ("class", "classname", "labelname", "label", "category", "name", "classid"),
    "width": ("width", "imagewidth"),
    "height": ("height", "imageheight"),
    "crowd": ("isgroupof",),
    **{corner: (corner,) for corner in _CORNERS},
}
_HEADING = (
    r"(?im)^(?=.*(?<![a-z])x[ _-]?min)(?=.*(?<![a-z])y[ _-]?max)(?=.*(file|image|path|frame)).*$"
)
# A spreadsheet writes 1234 so, but 1.234 looks the same.
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")

Row = tuple[int, dict[str, str]]  # its line, and its cells under the names of `_COLUMNS`


def find(folder: DatasetFolder) -> list[Path]:
    files = partial(folder.label_files, pattern=_HEADING, head_bytes=HEAD_BYTES)
    return files(".csv") + files(".tsv")


def read_splits(source: DiscoveredDataset, config: DataConfig, problems: Problems) -> Splits:
    read = partial(_read_file, names=_class_names(source.folder))
    return read_multi_image_files(source, read, problems)


def _class_names(folder: DatasetFolder) -> dict[str, str]:
    """Read the file in which Open Images names its class codes, such as /m/01g317."""
    files = [file for file in folder.files(".csv") if re.search("class.?desc|^classes", file.name)]
    lines = (line for file in files for line in read_text(file).splitlines())
    pairs = (re.fullmatch(r'"?(/\w/\w+)"?[,;\t]"?(.+?)"?[,;\t]*', line.strip()) for line in lines)
    return {pair[1]: pair[2] for pair in pairs if pair}


def _read_file(file: Path, names: dict[str, str]) -> Iterator[ImageRecord]:
    rows, delimiter = _read_rows(file)
    _refuse_unclear_numbers(rows, delimiter, file)
    records: dict[str, ImageRecord] = {}
    for line, row in rows:
        with parsing(file, f"line {line}"):
            if not row["image"]:
                raise ValueError("it names no image")
            height, width = (_parse_number(row.get(side) or "0") for side in ("height", "width"))
            size = parse_size(height, width)
            record = records.setdefault(row["image"], ImageRecord(file, row["image"], [], size))
            if any(row[corner] for corner in _CORNERS):  # With none, the image is declared empty.
                x1, y1, x2, y2 = (_parse_number(row[corner]) for corner in _CORNERS)
                name, crowd = row.get("class", UNNAMED_CLASS), parse_flag(row.get("crowd"))
                entry = ObjectRecord(names.get(name, name), (x1, y1, x2, y2), crowd=crowd)
                record.objects.append(entry)
    # Open Images gives fractions of the sides. No set of boxes in pixels ends so near the corner.
    boxes = [entry.box for record in records.values() for entry in record.objects if entry.box]
    in_fractions = all(max(box) < 2 for box in boxes)
    for record in records.values():
        record.in_fractions = in_fractions
        yield record


def _read_rows(file: Path) -> tuple[list[Row], str]:
    """Return the rows below the headings, and the delimiter that the headings use."""
    text = "\n".join(read_text(file).splitlines())
    heading = re.search(_HEADING, text)
    assert heading  # `find` saw it.
    delimiter = max(",;\t|", key=heading[0].count)
    lines_above = text.count("\n", 0, heading.start())
    body = io.StringIO(text[heading.start() :])
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    try:
        table = [(lines_above + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise FileError(file, f"is not valid CSV ({error}). Save it again.") from error
    titles = [re.sub("[^a-z]", "", title.lower()) for title in table[0][1]]
    places = {}
    for column, spellings in _COLUMNS.items():
        found = [titles.index(title) for title in spellings if title in titles]
        if found:
            places[column] = found[0]
        elif column in ("image", *_CORNERS):
            cause = f"has no column {spellings[0]}. Give one that heading."
            raise FileError(file, cause, "malformed-labels")
    rows = []
    for line, cells in table[1:]:
        if any(cells[len(titles) :]):
            cause = (
                f"line {line} has more cells than the headings. Put quotes around any with a comma."
            )
            raise FileError(file, cause, "malformed-labels")
        cells += [""] * len(titles)
        row = {column: cells[place] for column, place in places.items()}
        # Joining files leaves their headings among the rows.
        if any(row.values()) and row["xmin"] != table[0][1][places["xmin"]]:
            rows.append((line, row))
    return rows, delimiter


def _refuse_unclear_numbers(rows: list[Row], delimiter: str, file: Path) -> None:
    """Refuse numbers such as 1,234, unless another number shows that the mark is a decimal one."""
    keys = (*_CORNERS, "width", "height")
    cells = [(line, row[key]) for line, row in rows for key in keys if key in row]
    cells = [(line, cell) for line, cell in cells if ("." in cell) != ("," in cell)]
    for mark in ",." if delimiter == ";" else ",":
        marked = [(line, cell) for line, cell in cells if mark in cell]
        if marked and all(_THOUSANDS.fullmatch(cell) for _, cell in marked):
            line, cell = marked[0]
            cause = (
                f"line {line}: {cell} could be a fraction or over a thousand. Save the numbers "
                "with no separator for thousands, and other than three decimals."
            )
            raise FileError(file, cause, "ambiguous-number")


def _parse_number(cell: str) -> float:
    """Parse a number. Of two marks the last is decimal. Spaces and apostrophes group digits."""
    cell = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", cell).replace("\u2212", "-")
    if "," in cell and "." in cell:
        cell = cell.replace(min(",.", key=cell.rfind), "")
    return float(cell.replace(",", "."))
