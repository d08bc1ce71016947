"""The hidden file in which an output folder lists the files that detcli wrote there."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from detcli.io.paths import manifest_name
from detcli.migrations import check_version

# The command whose output a folder holds. All commands that write datasets are one kind.
Kind = Literal[
    "train", "predict", "eval", "compare", "preview", "dataset", "audit", "track", "pick"
]


def read_manifest(folder: Path, kind: Kind) -> dict[str, int | None] | None:
    """Each recorded file's name within `folder`, with its checksum if it has one."""
    file = folder / manifest_name(kind)
    if not os.path.isfile(file):
        return None
    checksums: dict[str, int | None] = {}
    for line in file.read_bytes().splitlines():
        # A kill or a full disk can cut a line short. Its file had not been started then.
        with suppress(ValueError):
            match json.loads(line):
                case {"file": str(name), "crc32": int() | None as checksum}:
                    checksums[name] = checksum
                case {"format_version": version}:
                    check_version(version, file)
    return checksums


def manifest_line(name: str, checksum: int | None) -> str:
    """It starts with its line break, so that it never joins a line that was cut short."""
    return "\n" + json.dumps({"file": name, "crc32": checksum})
