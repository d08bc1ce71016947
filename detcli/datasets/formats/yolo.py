"""YOLO: a text file for each image, with a row of fractions for each box or polygon."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import yaml

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems
from detcli.datasets.discovery.folder import DatasetFolder, DiscoveredDataset
from detcli.datasets.formats.per_image_files import Pair, read_pairs
from detcli.datasets.formats.writer import Annotation, DatasetWriter, Destination
from detcli.datasets.formats.yolo_layout import STAND_INS, Layout, descriptions, label_files
from detcli.datasets.formats.yolo_rows import Row, extras_in, may_be_keypoints, numbers_in, read_row
from detcli.datasets.records import ImageRecord, Labels, Splits
from detcli.datasets.splits.names import role_of
from detcli.errors import FileError
from detcli.io.text import read_text
from detcli.runtime.progress import tracked
from detcli.structures import rle
from detcli.structures.masks import Bitmap, Polygons


def find(folder: DatasetFolder) -> list[Path]:
    return label_files(folder) or descriptions(folder)


def read_splits(source: DiscoveredDataset, config: DataConfig, problems: Problems) -> Splits:
    layout = Layout(source.folder, problems)

    def read_split(home: DatasetFolder, pairs: list[Pair]) -> Labels:
        names = layout.names_for(next((file for file, _ in pairs if file), home.root))
        rows: dict[Path, dict[int, Row]] = {}
        for file in tracked([file for file, _ in pairs if file], "Reading labels", len(pairs)):
            with problems.reading(file):
                rows[file] = _read_rows(file)
        shape_of = _cutter(rows, layout.has_keypoints, config, problems)
        records = read_pairs(home, pairs, lambda f: _record(f, rows, shape_of, names), problems)
        if names:
            return Labels(
                records, list(names.values()), {str(i): name for i, name in names.items()}
            )
        message = "has no class names, so numbers stand for them. List them in a classes.txt."
        problems.warn("no-class-names", source.folder.path, message)
        numbers = sorted({entry.name for record in records for entry in record.objects}, key=int)
        return Labels(records, numbers, {name: name for name in numbers})

    return {
        name: partial(read_split, home, pairs) for name, (home, pairs) in layout.splits().items()
    }


def _read_rows(file: Path) -> dict[int, Row]:
    """The numbers on each line that has any."""
    rows = {}
    for number, line in enumerate(read_text(file).splitlines(), start=1):
        if text := line.partition("#")[0].strip():
            with _naming_line(file, number):
                rows[number] = numbers_in(text)
    return rows


def _cutter(
    by_file: dict[Path, dict[int, Row]], has_keypoints: bool, config: DataConfig, problems: Problems
) -> Callable[[Row], Row]:
    """A function that leaves of a row only its class and its shape."""
    if has_keypoints:
        return lambda row: row[:5]
    rows = [row for own in by_file.values() for row in own.values() if row]
    if not rows:
        return list
    place = next(iter(by_file)).parent
    if extras := extras_in(rows):
        problems.warn("extra-values", place, f"its rows end in {extras[0]}; skipped that.")
        return extras[1]
    if may_be_keypoints(rows):
        message = (
            "its rows are read as polygons, but look like boxes with keypoints. If they are, add "
            "`kpt_shape` to its data.yaml."
        )
        problems.warn("maybe-keypoints", place, message)
    return list


def _record(
    file: Path,
    rows: dict[Path, dict[int, Row]],
    shape_of: Callable[[Row], Row],
    names: dict[int, str],
) -> ImageRecord:
    objects = []
    for number, row in (rows[file] if file in rows else _read_rows(file)).items():
        with _naming_line(file, number):
            objects.append(read_row(shape_of(row), names))
    return ImageRecord(file, file.stem, objects, in_fractions=True)


@contextmanager
def _naming_line(file: Path, number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise FileError(file, f"line {number}: {error}. Correct it.", "malformed-labels") from error


class YoloWriter(DatasetWriter):
    """images/SPLIT/, labels/SPLIT/ and data.yaml."""

    FILES = ("images/*/", "labels/*/*.txt", "data.yaml")

    def __init__(self, output: Destination, classes: Sequence[str], subfolder: str = "") -> None:
        super().__init__(output, classes, subfolder)
        self._splits: dict[str, str] = {}

    def image_folder(self, split: str) -> Path:
        return self.folder / "images" / split

    def write_labels(
        self, split: str, image: Path, size: tuple[int, int], objects: list[Annotation]
    ) -> None:
        self._splits["val" if role_of(split) == "val" else split] = f"images/{split}"
        rows = []
        for entry in objects:
            if entry.crowd:
                self.losses["crowds and ignored regions; they are left out"] += 1
                continue
            self.note_lost_details(entry)
            fractions = self._points(entry, size) / size[::-1]
            rows.append(
                " ".join([str(entry.label), *(f"{v:.10g}" for v in fractions.ravel())]) + "\n"
            )
        self.output.write(self.folder / "labels" / split / f"{image.stem}.txt", "".join(rows))

    def _points(self, entry: Annotation, size: tuple[int, int]) -> np.ndarray:
        mask = entry.mask
        if isinstance(mask, Polygons) and len(mask.rings) == 1:
            return mask.rings[0]
        if isinstance(mask, Polygons) and _lie_apart(mask, size):
            rings = mask.rings
        else:  # In one ring, an overlap would be a hole.
            rings = Bitmap.from_rle(mask.to_rle(*size)).outlines() if mask else []
        if not rings:
            near, far = np.reshape(entry.box, (2, 2))
            return np.array([(near + far) / 2, far - near])
        self.losses["masks with holes or in pieces; lines of no width join them"] += len(rings) > 1
        # Out to each ring, around it, and back the same way.
        return np.concatenate([part for ring in rings for part in (ring, ring[:1], rings[0][:1])])

    def close(self) -> None:
        # Other trainers need both keys. detcli passes over a stand-in, and holds images out itself.
        own = dict(sorted(self._splits.items(), key=lambda pair: pair[0] == "test"))
        stand_ins = {"train": next(iter(own.values()), "images")}
        stand_ins["val"] = own.get("test") or own.get("train") or stand_ins["train"]
        stand_ins = {key: place for key, place in stand_ins.items() if key not in own}
        description: dict[str, object] = {**self._splits, **stand_ins}
        if stand_ins:
            description[STAND_INS] = list(stand_ins)
        description["names"] = dict(enumerate(self.classes))
        self.output.write(
            self.folder / "data.yaml",
            yaml.safe_dump(description, sort_keys=False, allow_unicode=True),
        )


def _lie_apart(mask: Polygons, size: tuple[int, int]) -> bool:
    areas = (rle.area(Polygons([ring]).to_rle(*size)) for ring in mask.rings)
    return sum(areas) == rle.area(mask.to_rle(*size))
