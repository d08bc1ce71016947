"""Apple's Create ML: a JSON list of images. A box is given by its centre."""

from collections.abc import Iterator
from pathlib import Path

from detcli.config.data import DataConfig
from detcli.datasets.checks.problems import Problems, parsing
from detcli.datasets.discovery.folder import DatasetFolder, DiscoveredDataset
from detcli.datasets.formats.multi_image import HEAD_BYTES, read_multi_image_files
from detcli.datasets.formats.shapes import cxcywh_to_xyxy
from detcli.datasets.records import ImageRecord, ObjectRecord, Splits
from detcli.io.text import read_json

# Label Studio's list has these keys too, and `data` or `result` besides.
_START = (
    r'(?s)\A\s*\[\s*\{(?=.*"image(filename)?"\s*:\s*")(?=.*"annotations?"\s*:\s*\[)'
    r'(?=.*("coordinates"|\[\s*\]))(?!.*"(result|data)"\s*:)'
)


def find(folder: DatasetFolder) -> list[Path]:
    return folder.label_files(".json", _START, head_bytes=HEAD_BYTES)


def read_splits(source: DiscoveredDataset, config: DataConfig, problems: Problems) -> Splits:
    return read_multi_image_files(source, _read_file, problems)


def _read_file(file: Path) -> Iterator[ImageRecord]:
    for number, image in enumerate(read_json(file), start=1):
        # Apple's own examples have both spellings of each key.
        with parsing(file, f"image {number}"):
            name = str(image["imagefilename" if "imagefilename" in image else "image"]).strip()
        objects = []
        with parsing(file, f"the entry of {name}"):
            for entry in image["annotation" if "annotation" in image else "annotations"]:
                box = [float(entry["coordinates"][key]) for key in ("x", "y", "width", "height")]
                objects.append(ObjectRecord(entry["label"], cxcywh_to_xyxy(*box)))
        yield ImageRecord(file, name, objects)
