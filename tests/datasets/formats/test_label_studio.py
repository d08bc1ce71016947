import pytest
from PIL import Image

from tests.datasets.files import (
    OBJECTS,
    YOLO,
    Read,
    coco,
    label_studio,
    lay_out,
    photo,
    read_with_photo,
    ring,
    voc,
)

CAT = OBJECTS[0]


def test_label_studio_shapes(tmp_path):
    values = [
        {"points": [[12.5, 12.5], [37.5, 12.5], [37.5, 62.5]], "polygonlabels": ["cat"]},
        # 20 wide and 10 high, turned clockwise about its corner at 40, 10.
        {"x": 50, "y": 25, "width": 25, "height": 25, "rotation": 90, "rectanglelabels": ["cat"]},
        {"x": 50, "y": 50, "radiusX": 10, "radiusY": 10, "ellipselabels": ["cat"]},
    ]
    boxes = [CAT[1], [30, 10, 40, 30], [32, 16, 48, 24]]
    assert read_with_photo(tmp_path, {"l.json": label_studio(values)}).objects() == [
        ("cat", b) for b in boxes
    ]


def test_label_studio_brush(tmp_path):
    runs = [(0, 4 * (5 * 80 + 10)), (255, 4 * 20), (0, 4 * (35 * 80 - 30))]
    bits = f"{4 * 80 * 40:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    bits += "".join(f"111{length - 1:016b}{value:08b}" for value, length in runs)
    packed = [int(bits[i : i + 8].ljust(8, "0"), 2) for i in range(0, len(bits), 8)]
    value = {"format": "rle", "rle": packed, "brushlabels": ["cat"]}
    assert read_with_photo(tmp_path, {"l.json": label_studio([value])}).objects() == [
        ("cat", [10, 5, 30, 6])
    ]


def test_label_studio_tasks_that_nobody_has_done_are_no_background(tmp_path):
    waiting = {"annotations": [], "data": {"image": "/data/local-files/?d=photos/b.jpg"}}
    found = read_with_photo(tmp_path, {"l.json": [*label_studio(), waiting], "b.jpg": None})
    assert len(found.only) == 1 and "b.jpg" in found.message("unlabelled-images")


NAMES = {"classes.txt": "cat\ndög\n"}


@pytest.mark.parametrize(
    "files",
    [
        {"result.json": coco("images/0a1b2c3d-a.jpg")},
        {"labels/0a1b2c3d-a.txt": YOLO, **NAMES},
        {"Annotations/0a1b2c3d-a.xml": voc("0a1b2c3d-a.jpg")},
    ],
)
def test_label_studios_upload_prefix_hides_no_photo(tmp_path, files):
    photo(tmp_path / "photos/a.jpg")
    found = Read(lay_out(tmp_path / "export", files), images=tmp_path / "photos")
    assert found.objects() == OBJECTS


def test_label_studios_yolo_ids_are_in_its_notes(tmp_path):
    notes = {
        "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dög"}],
        "info": {"contributor": "Label Studio"},
    }
    files = {"a.txt": YOLO, "classes.txt": "dög\ncat\n", "notes.json": notes}
    assert read_with_photo(tmp_path, files).objects() == OBJECTS


def test_label_studios_coco_is_drawn_on_the_upright_photo(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo(tmp_path / "a.jpg", exif=exif)  # It is stored as 80x40, and shown as 40x80.
    document = coco(objects=[("cat", [5, 50, 25, 70]), ("dög", [0, 0, 1, 1])])
    document["annotations"][1] |= {
        "bbox": [20, 10, 40, 20],
        "segmentation": [ring([20, 10, 60, 30])],
    }
    document["info"] = {"contributor": "Label Studio"}
    found = Read(lay_out(tmp_path, {"result.json": document}))
    assert found.only.size(0) == (80, 40)
    assert found.objects() == [("cat", [5, 50, 25, 70]), ("dög", [10, 20, 30, 60])]
