import pytest

from tests.datasets.files import Read, lay_out


@pytest.fixture
def read(tmp_path):
    """Reads one photo with a label file."""
    return lambda name, content, **settings: Read(
        lay_out(tmp_path, {"a.jpg": None, name: content}), **settings
    )
