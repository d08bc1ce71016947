"""Text that waits on disk until the file that it belongs in can be written."""

import shutil
import tempfile
from pathlib import Path
from typing import TextIO

from detcli.io.atomic import writing


class Spool:
    """The entries of a long list in `target`. They wait in a temporary file in `folder`."""

    def __init__(self, folder: Path, target: Path, separator: str) -> None:
        self._target, self._separator, self._is_empty = folder / target, separator, True
        with writing(self._target):
            self._file = tempfile.TemporaryFile("w+", encoding="utf-8", dir=folder)  # noqa: SIM115

    def add(self, entry: str) -> None:
        with writing(self._target):
            self._file.write(entry if self._is_empty else self._separator + entry)
        self._is_empty = False

    def move_to(self, file: TextIO) -> None:
        with writing(self._target), self._file:
            self._file.seek(0)
            shutil.copyfileobj(self._file, file)
