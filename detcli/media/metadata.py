"""What an image file says of its scale, its time and its place."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from detcli.media.georeference import Georeference
from detcli.media.pixel_size import PixelSize


class Metadata(NamedTuple):
    """Each is None where the file does not say."""

    pixel_size: PixelSize | None = None
    georeference: Georeference | None = None
    taken: str | None = None  # in ISO 8601
    latitude: float | None = None  # of the camera, in degrees
    longitude: float | None = None


def exif_time(text: object, utc_offset: object) -> str | None:
    """Convert EXIF's time to ISO 8601. A camera whose clock was never set writes zeros."""
    for given, form in ((f"{text}{utc_offset}", "%z"), (str(text), "")):
        with suppress(ValueError):
            return datetime.strptime(given.strip("\0 "), f"%Y:%m:%d %H:%M:%S{form}").isoformat()
    return None


def exif_degrees(parts: Sequence[float] | None, hemisphere: object) -> float | None:
    """Convert degrees, minutes and seconds. South and west are negative."""
    degrees = sum(part / 60**place for place, part in enumerate(parts or [math.nan]))
    if not abs(degrees) <= 180:  # A receiver with no fix writes 0 / 0.
        return None
    return round(-degrees if str(hemisphere).upper().startswith(("S", "W")) else degrees, 8)
