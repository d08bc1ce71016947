import pytest

from detcli.errors import UsageError
from tests.datasets.files import coco, read_with_photo

SUPERVISELY = {"size": {}, "objects": [{"classTitle": "cat", "geometryType": "rectangle"}]}


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"ann/a.jpg.json": SUPERVISELY}, "Supervisely"),
        ({"gt/gt.txt": "1,1,912,484,97,109,0,7,1\n2,1,912,484,97,109,0,7,1\n"}, "MOT"),
        ({"a.txt": "1,-1,281.9,187.4,79.9,209.5,0.99,-1,-1,-1\n"}, "MOT"),
        ({"l.csv": "filename,file_size,region_shape_attributes\n"}, "VIA"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, files, name):
    with pytest.raises(UsageError, match=f"{name}.*does not read"):
        read_with_photo(tmp_path, files)
    assert name in read_with_photo(tmp_path, {"l.json": coco()}).message("unused-labels")
