"""Where the table in a CSV file starts, and what each of its columns holds."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from detcli.datasets.discovery.folder import is_image
from detcli.datasets.splits.names import role_of
from detcli.errors import FileError

# Each role's headings, as `_plain` spells them, the most specific first.
_HEADINGS = {
    "image": "filename imageid imagename imagepath image file path frame",
    "class": "class classname labelname label category name classid categoryid labelid cls",
    "split": "split subset set partition",
    "crowd": "isgroupof iscrowd",
    "xmin": "xmin minx left xtl",
    "ymin": "ymin miny top ytl",
    "xmax": "xmax maxx right xbr",
    "ymax": "ymax maxy bottom ybr",
    "x_centre": "xcenter xcentre centerx centrex cx xc",
    "y_centre": "ycenter ycentre centery centrey cy yc",
    "x": "x",
    "y": "y",
    "box_width": "w boxwidth width",
    "box_height": "h boxheight height",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
}
CORNERS = ("xmin", "ymin", "xmax", "ymax")
_SIDES = ("box_width", "box_height")
_PLACES = [("xmin", "ymin"), ("x_centre", "y_centre"), ("x", "y")]
_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d\s.,'\u2019]*([eE][-+]?\d+)?")
_FEWEST_CELLS = 5  # an image and a box
_MOST_LINES_ABOVE = 100

Row = tuple[int, list[str]]  # its line, and its cells


class Table(NamedTuple):
    """The rows of objects, each with a cell for every title. A file may have no `headings`."""

    headings: list[str] | None
    rows: list[Row]
    delimiter: str

    @property
    def titles(self) -> list[str]:
        return self.headings or [f"column {i + 1}" for i in range(len(self.rows[0][1]))]

    def column(self, place: int) -> list[str]:
        return [cells[place] for _, cells in self.rows]


class Columns(NamedTuple):
    """The place of each role's column. `shape` names the roles that outline an object, in order."""

    places: dict[str, int]
    shape: tuple[str, ...]


def find_table(text: str, file: Path) -> Table | None:
    """Split a file by the delimiter that gives headings for a box, or an image and numbers."""
    lines = text.splitlines()
    for delimiter in ",;\t|":
        for start, line in enumerate(lines[:_MOST_LINES_ABOVE]):
            (_, cells), *_ = _split([line], delimiter, file) or [(0, [])]
            has_image = any(map(is_image, cells))
            if not has_image and _named_columns(cells).shape:
                return _table(cells, _split(lines, delimiter, file, start + 1), delimiter)
            if has_image and len(cells) >= _FEWEST_CELLS:
                rows = _split(lines, delimiter, file, start)
                if any(sum(map(is_number, own)) >= len(CORNERS) for _, own in rows):
                    return _table(None, rows, delimiter)
            if sum(map(bool, cells)) >= _FEWEST_CELLS:  # These are the headings of something else.
                break
    return None


def image_column(table: Table) -> int | None:
    """Find the column with an image's heading or, failing that, with images' names."""
    named = _named_columns(table.headings or []).places.get("image")
    columns = (table.column(place) for place in range(len(table.titles)))
    with_images = (place for place, cells in enumerate(columns) if any(map(is_image, cells)))
    return next(with_images, None) if named is None else named


def find_columns(table: Table, file: Path) -> Columns:
    places, shape = _named_columns(table.headings) if table.headings else _unnamed_box(table, file)
    image = image_column(table)
    assert image is not None  # The file was recognised by it.
    places = {role: place for role, place in places.items() if place != image} | {"image": image}
    if "split" in places and not any(map(role_of, table.column(places["split"]))):
        del places["split"]
    for place in sorted(set(range(len(table.titles))) - set(places.values())):
        # A column of nothing but `train` may well be about trains.
        roles = set(map(role_of, set(table.column(place)) - {""}))
        if len(roles) > 1 and None not in roles:
            places.setdefault("split", place)
    return Columns(places, shape)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def parse_number(cell: str) -> float:
    """Parse a number. Of two marks the last is decimal. Spaces and apostrophes group digits."""
    cell = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", cell).replace("\u2212", "-")
    if "," in cell and "." in cell:
        cell = cell.replace(min(",.", key=cell.rfind), "")
    return float(cell.replace(",", "."))


def _split(lines: list[str], delimiter: str, file: Path, start: int = 0) -> list[Row]:
    text = io.StringIO("\n".join(lines[start:]))
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    try:
        return [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise FileError(file, f"is not valid CSV ({error}). Save it again.") from error


def _table(headings: list[str] | None, rows: list[Row], delimiter: str) -> Table:
    # Joining files leaves their headings among the rows.
    rows = [(line, cells) for line, cells in rows if any(cells) and cells != headings]
    width = len(headings) if headings else max(len(cells) for _, cells in rows)
    padded = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    return Table(headings, padded, delimiter)


def _plain(heading: str) -> str:
    """Spell `X Min (px)` and `bbox_xmin` as `xmin`, and `bbox_width` as `boxwidth`."""
    plain = re.sub(r"\(.*\)|[^a-z0-9]", "", heading.lower())
    if part := re.fullmatch(r"(?:bounding|bnd|b)?box(.+)", plain):
        return f"box{part[1]}" if part[1] in ("width", "height") else part[1]
    return plain


def _named_columns(headings: Sequence[str]) -> Columns:
    titles, places = list(map(_plain, headings)), {}
    for role, spellings in _HEADINGS.items():
        if found := [title for title in spellings.split() if title in titles]:
            places[role] = titles.index(found[0])
    # Two numbered points are a box's corners, and more are an outline.
    numbers = [title[1:] for title in titles if re.fullmatch(r"x\d{1,3}", title)]
    numbers = sorted({number for number in numbers if f"y{number}" in titles}, key=int)
    points = tuple(axis + number for number in numbers for axis in "xy")
    roles = points if len(numbers) > 2 else CORNERS[: len(points)]
    places = dict(zip(roles, map(titles.index, points), strict=True)) | places
    shapes = [CORNERS, roles, *((*place, *_SIDES) for place in _PLACES)]
    shape = next((own for own in shapes if len(own) >= 4 and places.keys() >= set(own)), ())
    if shape[2:] == _SIDES:  # A plain `width` is then the box's.
        taken = [places[side] for side in _SIDES]
        places = {role: at for role, at in places.items() if role in _SIDES or at not in taken}
    return Columns(places, shape)


def _unnamed_box(table: Table, file: Path) -> Columns:
    """Find the four numbers in a row that are corners on nearly every line, if only one run is."""
    values = {place: set(table.column(place)) - {""} for place in range(len(table.titles))}
    filled = [place for place, own in values.items() if own]

    def are_corners(places: list[int]) -> bool:
        rows = [[own[place] for place in places] for _, own in table.rows]
        rows = list(filter(any, rows))
        boxes = [list(map(parse_number, row)) for row in rows if all(map(is_number, row))]
        in_order = sum(x1 < x2 and y1 < y2 for x1, y1, x2, y2 in boxes)
        # A few cells that are no numbers are reported later, by their lines.
        return 2 * len(boxes) >= len(rows) and in_order > 0.9 * len(boxes)

    runs = [filled[start : start + 4] for start in range(len(filled) - 3)]
    runs = list(filter(are_corners, runs))
    if len(runs) != 1:
        cause = (
            "has no headings, and its numbers do not show where the box is. Add a first line "
            "such as filename,xmin,ymin,xmax,ymax,class. A box may also be x,y,w,h."
        )
        raise FileError(file, cause, "malformed-labels")
    places = dict(zip(CORNERS, runs[0], strict=True))
    others = [place for place in filled if place not in (*runs[0], image_column(table))]
    if len(others) == 1 and all(map(str.isdecimal, filter(is_number, values[others[0]]))):
        places["class"] = others[0]  # A fraction would be a score.
    return Columns(places, CORNERS)
