import numpy as np
import pytest
from PIL import Image


@pytest.mark.parametrize("name", ["sheet.png", "sheet.JPG"])
def test_a_sheet_is_ours_by_its_mark_and_not_by_its_looks(cli, few_shapes, tmp_path, name):
    command = ("data", "preview", few_shapes, "--count", 1, "--out", name, "--force")
    cli(*command)
    cli(*command)
    with Image.open(name) as sheet:
        same_pixels = Image.fromarray(np.asarray(sheet))
    same_pixels.save(name)
    content = (tmp_path / name).read_bytes()
    assert "does not replace it" in cli(*command, code=2).err
    assert (tmp_path / name).read_bytes() == content
