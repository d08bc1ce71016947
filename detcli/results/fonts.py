"""A font that has the letters of a class name."""

import importlib.util
import logging
from functools import cache
from pathlib import Path

from PIL import ImageFont

log = logging.getLogger(__name__)


@cache
def load_font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@cache
def font_file(name: str) -> str:
    """DejaVu Sans, which comes with Matplotlib, or else the first installed font that will do."""
    spec = importlib.util.find_spec("matplotlib")  # Importing it would take a third of a second.
    assert spec and spec.origin
    default = str(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")
    if name.isascii():
        return default
    from matplotlib import font_manager

    for file in [default, *sorted(font_manager.findSystemFonts())]:
        try:
            letters = font_manager.get_font(file).get_charmap()
            load_font(file, 12)
        except (OSError, RuntimeError):  # Such as an emoji font, which has one size only.
            log.debug("Cannot draw with %s", file)
            continue
        if all(ord(letter) in letters for letter in name):
            return file
    log.warning("No installed font has the letters of %r. Install one, such as Noto.", name)
    return default
