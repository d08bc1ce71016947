"""CSV with a row for each box, as TensorFlow, Open Images, RetinaNet and spreadsheets have it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems, parsing
from detcli.datasets.discovery.folder import (
    DatasetFolder,
    DiscoveredDataset,
    head_of,
    holds_results,
)
from detcli.datasets.formats.class_field import are_ids, guess_field, named_field, report_guess
from detcli.datasets.formats.csv_columns import (
    CORNERS,
    Columns,
    Table,
    find_columns,
    find_table,
    image_column,
    is_number,
    parse_number,
)
from detcli.datasets.formats.fields import parse_flag, parse_size
from detcli.datasets.formats.multi_image import HEAD_BYTES, read_multi_image_files
from detcli.datasets.formats.shapes import cxcywh_to_xyxy
from detcli.datasets.records import UNNAMED_CLASS, ImageRecord, ObjectRecord, Splits
from detcli.errors import FileError, join_names
from detcli.io.text import read_text

# A spreadsheet writes 1234 so, but 1.234 looks the same.
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


def find(folder: DatasetFolder) -> list[Path]:
    if folder.path.is_dir() and holds_results(file.name for file in folder.path.iterdir()):
        return []  # The objects.csv of `predict` has images and boxes too.
    files = partial(folder.label_files, pattern="", head_bytes=0)
    return list(filter(_has_boxes, files(".csv") + files(".tsv")))


def _has_boxes(file: Path) -> bool:
    with suppress(FileError):  # What is no CSV at all is some other file of the user's.
        table = find_table(head_of(file, HEAD_BYTES), file)
        return table is not None and image_column(table) is not None
    return False


def read_splits(source: DiscoveredDataset, config: DataConfig, problems: Problems) -> Splits:
    names = _class_names(source.folder)
    read = partial(_read_file, names=names, config=config, problems=problems)
    return read_multi_image_files(source, read, problems)


def _class_names(folder: DatasetFolder) -> dict[str, str]:
    """Read the file in which Open Images names its class codes, such as /m/01g317."""
    files = [file for file in folder.files(".csv") if re.search("class.?desc|^classes", file.name)]
    lines = (line for file in files for line in read_text(file).splitlines())
    pairs = (re.fullmatch(r'"?(/\w/\w+)"?[,;\t]"?(.+?)"?[,;\t]*', line.strip()) for line in lines)
    return {pair[1]: pair[2] for pair in pairs if pair}


def _read_file(
    file: Path, names: dict[str, str], config: DataConfig, problems: Problems
) -> Iterator[ImageRecord]:
    table = find_table(read_text(file), file)
    assert table  # `find` saw it.
    columns = find_columns(table, file)
    _refuse_unclear_cells(table, columns, file)
    guessed = _settle_class_column(table, columns, config.class_field, file, problems)
    if config.csv_splits == "ignored":
        columns.places.pop("split", None)
    rows = [
        (line, {role: cells[at] for role, at in columns.places.items()})
        for line, cells in table.rows
    ]
    numbers: dict[int, list[float]] = {}  # by line; an image with none is declared empty
    for line, row in rows:
        with parsing(file, f"line {line}"):
            if any(row[role] for role in columns.shape):
                numbers[line] = [parse_number(row[role]) for role in columns.shape]
    # Open Images gives fractions of the sides. No set of boxes in pixels ends so near the corner.
    in_fractions = all(max(own) < 2 for own in numbers.values())
    shape = _settle_shape(columns.shape, list(numbers.values()), in_fractions, file, problems)

    records: dict[str, ImageRecord] = {}
    sides_of_boxes = 0
    for line, row in rows:
        with parsing(file, f"line {line}"):
            if not (image := row["image"]):
                raise ValueError("it names no image")
            height, width = (parse_number(row.get(side) or "0") for side in ("height", "width"))
            record = ImageRecord(file, image, [], parse_size(height, width))
        record = records.setdefault(image, record)
        if line in numbers:
            name = row.get("class", UNNAMED_CLASS)
            entry = _to_object(names.get(name, name), numbers[line], shape)
            entry.crowd = parse_flag(row.get("crowd"))
            record.objects.append(entry)
            x1, y1, x2, y2 = entry.box or (0, 0, 0, 0)
            sides_of_boxes += abs(x2 - x1 - width) <= 1 and abs(y2 - y1 - height) <= 1
    splits = _splits_of_images([row for _, row in rows], file, problems)
    for record in records.values():
        record.split = splits.get(record.name)
        record.in_fractions, record.guessed_field = in_fractions, guessed
        if 2 * sides_of_boxes > len(numbers):  # `width` and `height` only repeat the box's.
            record.size = None
        yield record


def _splits_of_images(rows: list[dict[str, str]], file: Path, problems: Problems) -> dict[str, str]:
    """Give each image the split of its first row. People also draw splits row by row."""
    splits: dict[str, str] = {}
    divided = set()
    for row in rows:
        split = row.get("split", "").lower()
        if split and splits.setdefault(row["image"], split) != split:
            divided.add(row["image"])
    if divided:
        message = (
            f"has rows of {len(divided)} images in two splits ({join_names(sorted(divided), 3)}). "
            "Each is kept whole, in the split of its first row."
        )
        problems.warn("rows-in-two-splits", file, message)
    return splits


def _settle_class_column(
    table: Table, columns: Columns, setting: str | None, file: Path, problems: Problems
) -> str | None:
    """Put the class's column among the `columns`. Return its title if that took a guess."""
    titles, places = table.titles, columns.places
    taken = {place for role, place in places.items() if role != "class"}
    fields = {title: table.column(at) for at, title in enumerate(titles) if at not in taken}
    if named := named_field(fields, setting, file, problems):
        places["class"] = titles.index(named)
    if "class" in places or setting is None:
        return None
    fields = {title: cells for title, cells in fields.items() if title and any(cells)}
    texts = {
        title: cells
        for title, cells in fields.items()
        if not all(map(is_number, filter(None, cells))) and not are_ids(cells)
    }
    if guessed := guess_field(texts):
        places["class"] = titles.index(guessed)
        report_guess(guessed, texts, file, problems)
    elif fields:
        message = (
            f"has no column of class names, so all its objects are {UNNAMED_CLASS!r}. To take the "
            f"classes from {join_names(fields)}, pass --set data.class_field=NAME."
        )
        problems.warn("class-field", file, message)
    return guessed


def _settle_shape(
    shape: tuple[str, ...],
    rows: list[list[float]],
    in_fractions: bool,
    file: Path,
    problems: Problems,
) -> tuple[str, ...]:
    """Take a plain `x` and `y` for a corner as in COCO, or in fractions a centre as in YOLO."""
    if shape[0] != "x" or not rows:
        return shape
    if in_fractions and all(min(x - w / 2, y - h / 2) > -0.01 for x, y, w, h in rows):
        place, meaning, other = ("x_centre", "y_centre"), "centre", "xmin and ymin"
    else:
        place, meaning, other = ("xmin", "ymin"), "top left corner", "x_center and y_center"
    message = f"its x and y are read as a box's {meaning}. If they are not, head them {other}."
    problems.warn("corner-or-centre", file, message)
    return (*place, *shape[2:])


def _to_object(name: str, numbers: list[float], shape: tuple[str, ...]) -> ObjectRecord:
    if len(numbers) > len(CORNERS):
        return ObjectRecord(name, mask=[numbers])
    x, y, third, fourth = numbers
    if shape == CORNERS:
        return ObjectRecord(name, (x, y, third, fourth))
    if shape[0] == "x_centre":
        return ObjectRecord(name, cxcywh_to_xyxy(x, y, third, fourth))
    return ObjectRecord(name, (x, y, x + third, y + fourth))


def _refuse_unclear_cells(table: Table, columns: Columns, file: Path) -> None:
    """Refuse stray cells, and numbers such as 1,234 unless another shows the mark to be decimal."""
    count = len(table.titles)
    if line := next((line for line, cells in table.rows if any(cells[count:])), None):
        cause = f"line {line} has more cells than the headings. Put quotes around any with a comma."
        raise FileError(file, cause, "malformed-labels")
    roles = [role for role in (*columns.shape, "width", "height") if role in columns.places]
    cells = [(line, own[columns.places[role]]) for line, own in table.rows for role in roles]
    cells = [(line, cell) for line, cell in cells if ("." in cell) != ("," in cell)]
    for mark in ",." if table.delimiter == ";" else ",":
        marked = [(line, cell) for line, cell in cells if mark in cell]
        if marked and all(_THOUSANDS.fullmatch(cell) for _, cell in marked):
            line, cell = marked[0]
            cause = (
                f"line {line}: {cell} could be a fraction or over a thousand. Save the numbers "
                "with no separator for thousands, and other than three decimals."
            )
            raise FileError(file, cause, "ambiguous-number")
