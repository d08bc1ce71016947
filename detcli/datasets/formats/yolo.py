"""YOLO: a text file for each image, with a row of fractions for each box or polygon."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import yaml

from detcli.config.data import DataConfig
from detcli.datasets.folder import Folder
from detcli.datasets.formats.pairing import Pair, read_pairs
from detcli.datasets.formats.writing import Labelled, Writer
from detcli.datasets.formats.yolo_layout import Layout, descriptions, label_files
from detcli.datasets.problems import Problems
from detcli.datasets.records import ImageRecord, Labels, ObjectRecord, Splits
from detcli.datasets.splits import role_of
from detcli.files import OutputFolder
from detcli.parsing import FileError, read_text
from detcli.structures.masks import Bitmap, Polygons

# A shape may overhang its image, but a value above this is no fraction.
_LARGEST_FRACTION = 2


def find(folder: Folder) -> list[Path]:
    return label_files(folder) or descriptions(folder)


def splits(folder: Folder, files: list[Path], config: DataConfig, problems: Problems) -> Splits:
    layout = Layout(folder, problems)

    def read_split(home: Folder, pairs: list[Pair]) -> Labels:
        names = layout.names_for(next((file for file, _ in pairs if file), home.root))
        read = partial(_read_file, names=names, has_keypoints=layout.has_keypoints)
        records = read_pairs(home, pairs, read, problems)
        if names:
            return Labels(
                records, list(names.values()), {str(i): name for i, name in names.items()}
            )
        message = "has no class names, so numbers stand for them. List them in a classes.txt."
        problems.warn("no-class-names", folder.path, message)
        numbers = sorted({entry.name for record in records for entry in record.objects}, key=int)
        return Labels(records, numbers, {name: name for name in numbers})

    return {
        name: partial(read_split, home, pairs) for name, (home, pairs) in layout.splits().items()
    }


def _read_file(file: Path, names: dict[int, str], has_keypoints: bool) -> ImageRecord:
    objects = []
    for number, line in enumerate(read_text(file).splitlines(), start=1):
        if row := line.partition("#")[0].strip():
            try:
                objects.append(_read_row(_numbers(row)[: 5 if has_keypoints else None], names))
            except ValueError as error:
                raise FileError(
                    file, f"line {number}: {error}. Correct it.", "malformed-labels"
                ) from error
    return ImageRecord(file, file.stem, objects, in_fractions=True)


def _numbers(row: str) -> list[float]:
    """Where spaces already set five values apart, a comma within one is a decimal mark."""
    words = [word.strip(",") for word in re.split(r"[\s;]+", row) if word.strip(",")]
    if len(words) < 5:
        words = row.replace(",", " ").split()
    return [float(word.replace(",", ".")) for word in words]


def _read_row(values: list[float], names: dict[int, str]) -> ObjectRecord:
    if len(values) < 5 or len(values) % 2 == 0:
        raise ValueError(
            f"it has {len(values)} values, not a class and then a box or pairs of x and y"
        )
    label, *shape = values
    if not label.is_integer() or label < 0:
        raise ValueError(f"the class {label:g} is not a whole number from 0")
    if names and int(label) not in names:
        raise ValueError(
            f"the class {label:g} is beyond the {len(names)} names, which count from 0"
        )
    if large := [value for value in shape if _LARGEST_FRACTION < abs(value) < np.inf]:
        raise ValueError(
            f"{large[0]:g} looks like pixels, where a fraction of the image's side belongs"
        )
    name = names.get(int(label), str(int(label)))
    if len(shape) > 4:
        return ObjectRecord(name, mask=[shape])
    x, y, width, height = shape
    return ObjectRecord(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))


class YoloWriter(Writer):
    """images/SPLIT/, labels/SPLIT/ and data.yaml."""

    FILES = ("images/*/", "labels/*/*.txt", "data.yaml")

    def __init__(self, output: OutputFolder, classes: Sequence[str], subfolder: str = "") -> None:
        super().__init__(output, classes, subfolder)
        self._splits: dict[str, str] = {}

    def image_folder(self, split: str) -> Path:
        return self.folder / "images" / split

    def write_labels(
        self, split: str, image: Path, size: tuple[int, int], objects: list[Labelled]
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

    def _points(self, entry: Labelled, size: tuple[int, int]) -> np.ndarray:
        mask = entry.mask
        if isinstance(mask, Polygons) and len(mask.rings) == 1:
            return mask.rings[0]
        rings = Bitmap.from_rle(mask.to_rle(*size)).outlines() if mask else []
        if not rings:
            near, far = np.reshape(entry.box, (2, 2))
            return np.array([(near + far) / 2, far - near])
        self.losses["masks with holes or in pieces; lines of no width join them"] += len(rings) > 1
        # Out to each ring, around it, and back the same way.
        return np.concatenate([part for ring in rings for part in (ring, ring[:1], rings[0][:1])])

    def close(self) -> None:
        description = {**self._splits, "names": dict(enumerate(self.classes))}
        self.output.write(
            self.folder / "data.yaml",
            yaml.safe_dump(description, sort_keys=False, allow_unicode=True),
        )
