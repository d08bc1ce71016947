"""What `convert` writes, as a reader that is not ours sees it."""

import json

import numpy as np
import pytest
import yaml

from tests.datasets.files import OBJECTS, coco, lay_out


def opened(format, folder):
    from supervision import DetectionDataset

    if format == "coco":
        (file,) = folder.rglob("*.json")
        assert all("segmentation" in each for each in json.loads(file.read_text())["annotations"])
        return DetectionDataset.from_coco(str(file.parent), str(file))
    if format == "voc":
        return DetectionDataset.from_pascal_voc(f"{folder}/JPEGImages", f"{folder}/Annotations")
    index = yaml.safe_load((folder / "data.yaml").read_text("utf-8"))
    assert (folder / index["val"] / "a.jpg").exists()
    images = f"{folder}/{index['train']}"
    labels = "labels".join(images.rsplit("images", 1))
    return DetectionDataset.from_yolo(images, labels, f"{folder}/data.yaml")


@pytest.mark.parametrize("format", ["coco", "voc", "yolo"])
def test_supervision_reads_an_unsplit_set(cli, tmp_path, format):
    document = coco()
    document["categories"][0]["name"] = "c\x07at"
    lay_out(tmp_path / "set", {"a.jpg": None, "l.json": document})
    cli("data", "convert", "set", "copy", "--to", format)
    dataset = opened(format, tmp_path / "copy")
    (found,) = dataset.annotations.values()
    first, second = (dataset.classes[label] for label in found.class_id)
    assert (first[0], first[-2:], second) == ("c", "at", "dög")
    # That reader takes VOC's near corner to count from 1.
    boxes = found.xyxy + np.array([1, 1, 0, 0]) * (format == "voc")
    np.testing.assert_allclose(boxes, [box for _, box in OBJECTS], atol=0.01)
