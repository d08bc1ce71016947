from typing import get_args

from detcli.cli.options import WRITABLE_FORMATS
from detcli.config.data import FormatName
from detcli.datasets.formats.registry import FORMATS, WRITERS


def test_the_config_and_the_commands_offer_the_formats_of_the_table():
    assert set(get_args(FormatName)) == set(FORMATS)
    assert set(WRITABLE_FORMATS.choices) == set(WRITERS)
