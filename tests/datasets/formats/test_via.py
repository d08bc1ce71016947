import numpy as np
import pytest

from tests.datasets.files import OBJECTS, read_with_photo, via


@pytest.mark.parametrize(
    "document", [via(version=1), {"_via_settings": {}, "_via_img_metadata": via()}]
)
def test_via_in_version_1_and_as_a_project(tmp_path, document):
    assert read_with_photo(tmp_path, {"via.json": document}).objects() == OBJECTS


CAT = OBJECTS[0]


def test_via_shapes_with_no_class(tmp_path):
    shapes = [
        {"name": "polygon", "all_points_x": [10, 30, 30], "all_points_y": [5, 5, 25]},
        {"name": "circle", "cx": 50, "cy": 20, "r": 5},
        {"name": "ellipse", "cx": 50, "cy": 20, "rx": 10, "ry": 4, "theta": np.pi / 2},
        {"name": "point", "cx": 1, "cy": 1},
    ]
    regions = [{"shape_attributes": shape, "region_attributes": {}} for shape in shapes]
    found = read_with_photo(tmp_path, {"via.json": via(regions=regions)})
    boxes = [CAT[1], [45, 15, 55, 25], [46, 10, 54, 30]]
    assert found.objects() == [("object", box) for box in boxes]
    assert "point" in " ".join(problem.message for problem in found.problems)
