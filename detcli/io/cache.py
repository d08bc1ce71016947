"""Where detcli keeps what may be deleted: converted models, unpacked datasets and copies."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("DETCLI_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "detcli"


def fingerprint(files: Iterable[Path], *more: str) -> str:
    """Hash the files' paths, sizes and times, and `more`, into a short cache key."""
    marks = [(os.path.realpath(f), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
    return hashlib.sha256(ascii([marks, more]).encode()).hexdigest()[:12]
