import zipfile

import numpy as np
import pytest
from roifile import ROI_TYPE, ImagejRoi, roiwrite

from tests.datasets.files import CAT_MASK, Read, lay_out, mask_of, photo

CAT = [[10, 5], [30, 5], [30, 25], [10, 25]]


def polygon(name="0015-0020", **fields):
    roi = ImagejRoi.frompoints(CAT, name=name)
    for key, value in fields.items():
        setattr(roi, key, value)
    return roi


def read(root, rois, name="a_rois.zip", **settings):
    roiwrite(root / name, rois)
    return Read(lay_out(root, {"a.png": None}), **settings)


@pytest.mark.parametrize(
    "name", ["a.zip", "a_rois.zip", "a_RoiSet.zip", "RoiSet_a.zip", "a.png.zip", "RoiSet.zip"]
)
def test_a_roi_set_is_paired_with_its_image(tmp_path, name):
    found = read(tmp_path, [polygon()], name)
    assert found.format == "imagej" and found.objects() == [("object", [10, 5, 30, 25])]
    assert np.array_equal(mask_of(found), CAT_MASK)


def test_a_single_roi_is_read_too(tmp_path):
    assert read(tmp_path, polygon(), "a.roi").objects() == [("object", [10, 5, 30, 25])]


@pytest.mark.parametrize(
    ("roi", "name"),
    [
        (polygon("nucleus-12"), "nucleus"),
        (polygon("dead cell"), "dead cell"),
        (polygon("r0"), "object"),
        (polygon("ROI_7"), "object"),
        (polygon(group=3), "group 3"),
        (polygon("T1-4", props="class: T1\n"), "T1"),
        (polygon("renamed", props="class: T1\n"), "renamed"),
    ],
)
def test_the_class_is_the_name_that_a_person_gave(tmp_path, roi, name):
    assert read(tmp_path, [roi]).only.classes == (name,)


def test_rectangles_are_boxes_and_ovals_are_masks_and_lines_are_named(tmp_path):
    place = {"left": 10, "top": 5, "right": 50, "bottom": 25}
    kinds = (ROI_TYPE.OVAL, ROI_TYPE.LINE, ROI_TYPE.RECT)
    rois = [ImagejRoi(roitype=kind, name=kind.name, **place) for kind in kinds]
    found = read(tmp_path, rois)
    assert found.objects() == [("OVAL", [10, 5, 50, 25]), ("RECT", [10, 5, 50, 25])]
    assert found.only.objects.areas.tolist() == pytest.approx([np.pi * 200, 800], rel=0.02)
    assert "1 shapes of the type line" in found.message("skipped-shape")


def test_damaged_sets_are_named_and_other_zips_are_no_labels(tmp_path):
    for name in "bc":
        photo(tmp_path / f"{name}.png")
    (tmp_path / "b_rois.zip").write_bytes(b"PK")
    for name, member in (("c.zip", "1.roi"), ("backup.zip", "notes.txt")):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(member, b"Iout")
    errors = read(tmp_path, [polygon()]).errors
    assert [error.file for error in errors] == [str(tmp_path / n) for n in ("b_rois.zip", "c.zip")]
