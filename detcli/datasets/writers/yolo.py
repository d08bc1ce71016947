"""Writing YOLO."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml

from detcli.datasets.formats import yolo_layout
from detcli.datasets.splits.names import role_of
from detcli.datasets.writers.base import Annotation, DatasetWriter, Destination, Size
from detcli.structures import rle
from detcli.structures.masks import Bitmap, Polygons


class YoloWriter(DatasetWriter):
    """Writes images/SPLIT/, labels/SPLIT/ and data.yaml."""

    FILES = ("images/*/", "labels/*/*.txt", "data.yaml")
    IMAGE_FOLDER = "images/{split}"

    def __init__(self, output: Destination, classes: Sequence[str], subfolder: str = "") -> None:
        super().__init__(output, classes, subfolder)
        self._splits: dict[str, str] = {}

    def write_labels(self, split: str, image: Path, size: Size, objects: list[Annotation]) -> None:
        self._splits["val" if role_of(split) == "val" else split] = f"images/{split}"
        rows = []
        for entry in objects:
            if entry.crowd:
                self.losses["crowds and ignored regions; they are left out"] += 1
                continue
            self.note_lost_details(entry)
            fractions = self._points(entry, size) / size[::-1]
            rows.append(" ".join([str(entry.label), *(f"{v:.10g}" for v in fractions.ravel())]))
        self.write_lines(f"labels/{split}/{image.stem}.txt", rows)

    def _points(self, entry: Annotation, size: Size) -> np.ndarray:
        mask = entry.mask
        if isinstance(mask, Polygons) and len(mask.rings) == 1:
            return mask.rings[0]
        if isinstance(mask, Polygons) and _are_disjoint(mask, size):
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
        placeholders = {"train": next(iter(own.values()), "images")}
        placeholders["val"] = own.get("test") or own.get("train") or placeholders["train"]
        placeholders = {key: place for key, place in placeholders.items() if key not in own}
        description: dict[str, object] = {**self._splits, **placeholders}
        if placeholders:
            description[yolo_layout.PLACEHOLDERS_KEY] = list(placeholders)
        description["names"] = dict(enumerate(self.classes))
        text = yaml.safe_dump(description, sort_keys=False, allow_unicode=True)
        self.output.write(self.folder / "data.yaml", text)


def _are_disjoint(mask: Polygons, size: Size) -> bool:
    areas = (rle.area(Polygons([ring]).to_rle(*size)) for ring in mask.rings)
    return sum(areas) == rle.area(mask.to_rle(*size))
