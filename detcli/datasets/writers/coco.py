"""Writing COCO."""

import io
import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from detcli.datasets.dataset import ANY_CLASS
from detcli.datasets.writers.base import Annotation, DatasetWriter, Destination, Size, rounded
from detcli.io.atomic import writing
from detcli.structures.masks import Polygons


class CocoWriter(DatasetWriter):
    """Writes SPLIT/annotations.json, beside its images."""

    FILES = ("*/", "*/annotations.json")

    def __init__(self, output: Destination, classes: Sequence[str], subfolder: str = "") -> None:
        super().__init__(output, classes, subfolder)
        self.info: dict[str, str] = {}
        self._spools: dict[tuple[str, str], IO[str]] = {}
        self._counts = Counter[str]()
        self._categories = dict(enumerate(classes))

    def write_labels(self, split: str, image: Path, size: Size, objects: list[Annotation]) -> None:
        fields = {"file_name": image.name, "height": size[0], "width": size[1]}
        image_id = self._spool(split, "images", fields)
        for entry in objects:
            label = len(self.classes) if entry.label == ANY_CLASS else entry.label
            self._categories[label] = self.name_of(entry.label)
            x1, y1, x2, y2 = entry.box
            annotation: dict[str, Any] = {
                "image_id": image_id,
                "category_id": label + 1,
                "bbox": [rounded(value) for value in (x1, y1, x2 - x1, y2 - y1)],
                "area": rounded(entry.area or (x2 - x1) * (y2 - y1)),
                "iscrowd": int(entry.crowd),
            }
            if isinstance(entry.mask, Polygons):
                rings = entry.mask.rings
                annotation["segmentation"] = [list(map(rounded, ring.ravel())) for ring in rings]
            else:  # CVAT refuses a box that lacks this key.
                annotation["segmentation"] = entry.mask.to_rle(*size) if entry.mask else []
            attributes = {"difficult": entry.difficult, "mask_model_labelled_by": entry.outlined_by}
            if any(attributes.values()):
                annotation["attributes"] = {key: own for key, own in attributes.items() if own}
            self._spool(split, "annotations", annotation)

    def _spool(self, split: str, section: str, entry: dict[str, Any]) -> int:
        """Add an entry to a list that waits in a temporary file, and give its id."""
        self._counts[section] += 1
        with writing(self.output.path / self._file(split)):
            if spool := self._spools.get((split, section)):
                spool.write(",\n")
            else:
                spool = tempfile.TemporaryFile("w+", dir=self.output.path)  # noqa: SIM115
                self._spools[split, section] = spool
            spool.write(json.dumps({"id": self._counts[section], **entry}))
        return self._counts[section]

    def _file(self, split: str) -> Path:
        return self.folder / split / "annotations.json"

    def close(self) -> None:
        categories = [{"id": label + 1, "name": name} for label, name in self._categories.items()]
        for split in {split for split, _ in self._spools}:
            name = self._file(split)
            with writing(self.output.path / name), self.output.open_text(name) as file:
                file.write(f'{{"info": {json.dumps(self.info)}, ')
                file.write(f'"categories": {json.dumps(categories)}')
                for section in ("images", "annotations"):
                    file.write(f',\n"{section}": [\n')
                    with self._spools.get((split, section), io.StringIO()) as spool:
                        spool.seek(0)
                        shutil.copyfileobj(spool, file)
                    file.write("\n]")
                file.write("}\n")
