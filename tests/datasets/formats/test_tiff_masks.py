import numpy as np
import pytest
import tifffile
from PIL import Image

from detcli.errors import UsageError
from tests.datasets.files import HEIGHT, WIDTH, Read, lay_out

BOXES = [[2, 2, 20, 12], [14, 8, 34, 30], [50, 10, 70, 30]]  # The first two overlap.
PAGES = np.zeros((3, HEIGHT, WIDTH), np.uint8)
for page, (x1, y1, x2, y2) in zip(PAGES, BOXES, strict=True):
    page[y1:y2, x1:x2] = 1
IDS = (PAGES * np.arange(1, 4)[:, None, None]).max(0)


def read(root, values, **options):
    (root / "masks").mkdir()
    tifffile.imwrite(root / "masks/a.tif", values, **options)
    return Read(lay_out(root, {"images/a.png": None}), masks="auto")


@pytest.mark.parametrize("dtype", ["i8", ">u2", "u4", "f4"])
def test_a_label_image_of_any_type_has_its_objects(tmp_path, dtype):
    assert [box for _, box in read(tmp_path, IDS.astype(dtype)).objects()] == BOXES


@pytest.mark.parametrize("pages", [PAGES * 255, PAGES > 0])
def test_each_page_is_an_object_and_they_may_overlap(tmp_path, pages):
    found = read(tmp_path, pages, photometric="minisblack")
    assert found.only.objects.areas.tolist() == PAGES.sum((1, 2)).tolist()


def test_a_palette_is_read_as_in_a_png(tmp_path):
    image = Image.fromarray(IDS.astype(np.uint8))
    image.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0, 200])
    for suffix in ("png", "tif"):
        lay_out(tmp_path / suffix, {"a.jpg": None})
        image.save(tmp_path / suffix / f"a_mask.{suffix}")
    assert Read(tmp_path / "tif").objects() == Read(tmp_path / "png").objects()


def test_cellposes_pickle_is_refused_by_name(tmp_path):
    np.save(tmp_path / "a_seg.npy", {"masks": IDS})
    with pytest.raises(UsageError, match=r"a_seg.npy is in Cellpose.*pickle.*PNG"):
        Read(lay_out(tmp_path, {"a.png": None}))
