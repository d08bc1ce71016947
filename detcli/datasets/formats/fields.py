"""Parsing the fields that many formats have, however their files spell them."""

from typing import Any


def parse_size(height: Any, width: Any) -> tuple[int, int] | None:
    """Parse a size given as numbers or text. A side of 0, empty or null gives None."""
    size = tuple(round(float(str(side or "").strip() or 0)) for side in (height, width))
    if not 0 <= min(size) <= max(size) < 2**31:
        raise ValueError(f"{width} x {height} is no image size")
    return (size[0], size[1]) if min(size) else None


def parse_flag(value: Any) -> bool:
    return bool(value) and str(value).strip().lower() in ("1", "1.0", "true", "yes")
