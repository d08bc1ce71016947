"""The real length of a pixel, which turns measurements into micrometres or metres."""

import math
import re
from typing import NamedTuple, Self

from detcli.errors import UsageError

METRES = {"nm": 1e-9, "um": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0, "km": 1e3}
METRES |= {"in": 0.0254, "ft": 0.3048}
_SPELLINGS = {"micron": "um", "microns": "um", "inch": "in", "meter": "m", "\\u00b5m": "um"}
# Cameras and editors claim 72, 96, 180, 240, 300 or 350 dots an inch, whatever the photo shows.
_MOST_CLAIMED_DPI = 360


class PixelSize(NamedTuple):
    """The length that a pixel's width stands for. Its height is `aspect` times that."""

    length: float
    unit: str
    aspect: float = 1.0

    @classmethod
    def parse(cls, text: str) -> Self:
        units = "|".join(METRES)
        parts = re.fullmatch(rf"\s*(\d*\.?\d+(?:e[-+]?\d\d?)?)\s*({units})\s*", _plain(text))
        if not parts or not float(parts[1]):
            raise UsageError(
                f"--pixel-size {text}: give a length above 0 with its unit, such as 0.5um. The "
                f"units are {', '.join(METRES)}."
            )
        return cls(float(parts[1]), parts[2])

    @classmethod
    def of_sides(cls, width: float, height: float, unit: str) -> Self | None:
        """From a file's metadata. Gives None if that names no length, as the unit `pixel` does."""
        unit = _SPELLINGS.get(_plain(unit), _plain(unit))
        if unit not in METRES or not (0 < width < math.inf and 0 < height < math.inf):
            return None
        return cls(width, unit, height / width)

    @classmethod
    def of_resolution(cls, across: float, down: float, unit: str) -> Self | None:
        """From the pixels in one `in` or `cm`, if that is finer than what ordinary photos claim."""
        if not min(across, down) * METRES["in"] / METRES[unit] > _MOST_CLAIMED_DPI:
            return None
        size = cls.of_sides(1 / across, 1 / down, unit)
        # Scanners count in inches, and microscopes in centimetres.
        return size and size.in_unit("mm" if unit == "in" else "um")

    @property
    def area(self) -> float:
        return self.length**2 * self.aspect

    def in_unit(self, unit: str) -> Self:
        return self._replace(length=self.length * (METRES[self.unit] / METRES[unit]), unit=unit)


def _plain(text: str) -> str:
    # Case folding turns the micro sign into the Greek letter.
    return text.casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
