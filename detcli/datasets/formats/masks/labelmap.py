"""The file beside a set of masks that names the class of each value or colour."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from detcli.datasets.checks.problems import MALFORMED, Problems, malformed
from detcli.datasets.discovery.folder import DatasetFolder
from detcli.datasets.formats.masks.decode import pack_colours
from detcli.errors import FileError
from detcli.io.text import class_name, read_json, read_lines, read_yaml

_FILE = re.compile(
    r"_?((class|label|colou?r)(e?s)?[_ -]?(map|mapping|dict|names|colou?rs|list)?|names|legend"
    r"|palette|data(?=\.ya?ml)|.*(?=\.names))\.(txt|csv|json|ya?ml|names)",
    re.IGNORECASE,
)
_BACKGROUND = re.compile(r"_*(back ?ground|bg|unlabell?ed|void|ignore|unknown|none)_*", re.I)
_NUMBER = re.compile(r"\d+(\.\d*(e[+-]?\d+)?)?", re.IGNORECASE)
_HEX_COLOUR = re.compile(r"#?([0-9a-f]{6})", re.IGNORECASE)


class Entry(NamedTuple):
    """A class, with its number, the value of its colour, or both."""

    name: str
    number: int | None = None
    colour: float | None = None

    @property
    def is_background(self) -> bool:
        return bool(_BACKGROUND.fullmatch(self.name))


class LabelMap(NamedTuple):
    """The classes of a set of masks. It has no entries where the set has no such file."""

    entries: tuple[Entry, ...] = ()

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(e.name for e in self.entries if not e.is_background))

    def entry_for(self, value: float, palette_index: int | None = None) -> Entry | None:
        number = value if palette_index is None else palette_index
        by_colour = (entry for entry in self.entries if entry.colour == value)
        by_number = (entry for entry in self.entries if entry.number == number)
        return next(by_colour, None) or next(by_number, None)


def read_labelmap(folder: DatasetFolder, problems: Problems) -> LabelMap:
    """Read the topmost such file. One with colours or numbers goes before a bare list."""
    files = folder.files(".txt", ".csv", ".json", ".yaml", ".yml", ".names")
    files = [file for file in files if _FILE.fullmatch(file.name)]
    for file in sorted(
        files, key=lambda f: (len(f.parts), f.stem.lower() in ("labels", "classes"))
    ):
        try:
            entries = _with_numbers([_entry(cells) for cells in _read_rows(file)])
        except MALFORMED as error:
            raise FileError(file, malformed("a class", error)) from error
        if entries:
            return LabelMap(tuple(entries))
        message = (
            "lists no classes, so it was not used. Write `name:red,green,blue` or `number name` "
            "on each line, or remove it."
        )
        problems.warn("empty-class-list", file, message)
    return LabelMap()


def _read_rows(file: Path) -> Iterable[list[str]]:
    lines = [line for line in read_lines(file) if line[0] != "#"]
    if lines and file.suffix.lower() in (".json", ".yaml", ".yml"):
        return _rows_in(read_json(file) if file.suffix.lower() == ".json" else read_yaml(file))
    return _with_rgb_last(list(map(_split_line, lines)))


def _split_line(line: str) -> list[str]:
    """Split a line into cells. Spaces set apart only the numbers before a name, or three after."""
    cells = []
    for cell in re.split(r"[,;:=\t]", line):
        if match := re.fullmatch(r"((?:\d+ +)*)(.*?)((?: +\d+){3})?", cell.strip(" \"'()[]")):
            before, name, after = match.groups("")
            cells += [*before.split(), name, *after.split()]
    return [cell for cell in cells if cell]


def _with_rgb_last(rows: list[list[str]]) -> list[list[str]]:
    """Move the columns headed red, green and blue to the end, in that order."""
    places = {"r": 1, "red": 1, "g": 2, "green": 2, "b": 3, "blue": 3}
    ranks = [places.get(heading.lower(), 0) for row in rows[:1] for heading in row]
    if not set(ranks) >= {1, 2, 3}:
        return rows
    order = sorted(range(len(ranks)), key=ranks.__getitem__)
    return [[row[i] for i in order] if len(row) == len(order) else row for row in rows[1:]]


def _rows_in(document: Any) -> Iterator[list[str]]:
    """Yield the cells of each class in a list of names or objects, or in a mapping either way."""
    if isinstance(document, dict):
        for key in ("classes", "labels", "names", "categories", "id2label"):
            if isinstance(document.get(key), list | dict):
                yield from _rows_in(document[key])
                return
        yield from ([str(key), *_flatten(value)] for key, value in document.items())
    else:
        yield from map(_flatten, document)


def _flatten(value: Any) -> list[str]:
    if isinstance(value, dict):
        keys = ("name", "title", "label", "id", "index", "value", "color", "colour", "rgb")
        return _flatten([value[key] for key in keys if key in value])
    if isinstance(value, list):
        return [leaf for item in value for leaf in _flatten(item)]
    return [str(value)]


def _entry(cells: list[str]) -> Entry:
    """Parse a name with a number, three for a colour, both, or a colour in hexadecimal."""
    hexes = [cell for cell in cells if cell.startswith("#") and _HEX_COLOUR.fullmatch(cell)]
    numbers = [round(float(cell)) for cell in cells if _NUMBER.fullmatch(cell)]
    names = [cell for cell in cells if cell not in hexes and not _NUMBER.fullmatch(cell)]
    if not names and numbers:  # The class is called by a number.
        written, number = next(filter(_NUMBER.fullmatch, cells)), numbers.pop(0)
        names = [written if written.isdecimal() else str(number)]
    colour = list(bytes.fromhex(hexes[0][1:])) if hexes else numbers[-3:] if numbers[2:] else None
    return Entry(
        class_name(names[0] if names else ""),
        numbers[0] if len(numbers) in (1, 2, 4) else None,
        float(pack_colours(colour)) if colour else None,
    )


def _with_numbers(entries: list[Entry]) -> list[Entry]:
    """Number the classes by their place, if no line has a number. The background is 0."""
    if any(entry.number is not None or entry.colour is not None for entry in entries):
        entries = [entry for entry in entries if entry[1:] != (None, None)]  # Those are headings.
    if any(entry.number is not None for entry in entries):
        return entries
    entries = [entry for entry in entries if entry.name and entry.name != "__ignore__"]
    first = 0 if any(entry.is_background for entry in entries) else 1
    return [entry._replace(number=number) for number, entry in enumerate(entries, first)]
